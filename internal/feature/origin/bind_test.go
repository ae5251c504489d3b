package origin

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/origintest"
)

// eachMode is Each, and PostgreSQL again as it is used behind a pooler.
func eachMode(t *testing.T, test func(*testing.T, *origintest.Database)) {
	servers.Each(t, test)
	t.Run("exec", func(t *testing.T) {
		t.Parallel()
		db := servers.Database(t, origintest.Postgres)
		db.URL += "&default_query_exec_mode=exec"
		test(t, db)
	})
}

func exec(t *testing.T, o *Origin, query string, args ...Column) error {
	return o.Transact(t.Context(), 0, func(tx *Tx) error {
		_, err := tx.Exec(query, args...)
		return err
	})
}

func TestBytesAreStoredAndFoundUnchanged(t *testing.T) {
	eachMode(t, func(t *testing.T, db *origintest.Database) {
		columns := map[origintest.Kind]string{
			origintest.SQLite: "id BLOB, data BLOB", origintest.MariaDB: "id VARBINARY(20), data BLOB", origintest.Postgres: "id bytea, data wrapped",
		}[db.Kind]
		if db.Kind == origintest.Postgres {
			db.Exec("CREATE DOMAIN wrapped AS bytea")
		}
		db.Exec("CREATE TABLE files (" + columns + ")")
		o := open(t, configFor(t, db.URL))
		for text, kind := range map[string]Type{`a\\b\101`: Text, `\x41`: Text, "a\x00b": Text, "\xff\x00\xfe": Binary, "é": Text, "": Text} {
			is(t, exec(t, o, db.SQL("INSERT INTO files VALUES (?, ?)"), Arg(text), Arg(text)), nil)
			query := db.SQL("SELECT id, data FROM files WHERE id = ?")
			row, err := o.Row(t.Context(), query, text)
			is(t, err, nil)
			equal(t, shown(row), []cell{{"id", text, kind}, {"data", text, kind}})
			is(t, o.Transact(t.Context(), 0, read(query, text)), nil)
		}
	})
}

func TestAColumnBindsBackAsItWasRead(t *testing.T) {
	eachMode(t, func(t *testing.T, db *origintest.Database) {
		columns := [][2]string{
			{"BIGINT", "9007199254740993"}, {"DOUBLE PRECISION", "0.30000000000000004"}, {"DOUBLE PRECISION", "1e300"}, {"FLOAT4", "0.1"},
			{"DECIMAL(30, 10)", "12345678901234567890.5"}, {"BOOLEAN", "true"}, {"JSON", `'{"a": [1]}'`}, {"TEXT", "'007'"}, {"TEXT", "NULL"},
			{"DATE", "'2024-02-29'"}, {"TIMESTAMP", "'2024-02-29 01:02:03'"},
		}
		columns = append(columns, map[origintest.Kind][][2]string{
			origintest.SQLite:  {{"DATETIME", "'2024-02-29T01:02:03.50+02:00'"}, {"BLOB", "x'41'"}, {"BLOB", "x''"}, {"", "'7'"}},
			origintest.MariaDB: {{"DATETIME(6)", "'2024-02-29 01:02:03.000004'"}, {"BLOB", "x'ff005c'"}, {"BIT(9)", "257"}, {"BIGINT UNSIGNED", "18446744073709551615"}},
			origintest.Postgres: {
				{"timestamptz", "'2024-02-29 01:02:03.000004+02'"}, {"timestamp", "'infinity'"}, {"date", "'0044-03-15 BC'"},
				{"bytea", `'\xff005c'`}, {"jsonb", `'"a\\b"'`}, {"int[]", "'{1,2}'"}, {"float8", "'-Infinity'"},
			},
		}[db.Kind]...)
		var types, values []string
		for i, c := range columns {
			types, values = append(types, fmt.Sprintf("c%d %s", i, c[0])), append(values, c[1])
		}
		db.Exec("CREATE TABLE things (id INTEGER, " + strings.Join(types, ", ") + ")")
		db.Exec("INSERT INTO things VALUES (1, " + strings.Join(values, ", ") + ")")
		cfg := configFor(t, db.URL)
		cfg.MaxSize = 1000
		is(t, open(t, cfg).Transact(t.Context(), 0, func(tx *Tx) error {
			row, err := tx.Row(db.SQL("SELECT "+numbered("c", len(columns))+" FROM things WHERE id = ?;"), "1")
			if err == nil {
				_, err = tx.Exec(db.SQL("INSERT INTO things VALUES (2"+strings.Repeat(", ?", len(row))+")"), row...)
			}
			return err
		}), nil)
		spell := map[origintest.Kind]string{origintest.SQLite: "quote(c%d)", origintest.MariaDB: "hex(concat(c%d))", origintest.Postgres: "c%d::text"}[db.Kind]
		for i := range columns {
			query := "SELECT coalesce(" + fmt.Sprintf(spell, i) + ", 'none') FROM things WHERE id = ?"
			equal(t, db.Text(query, 2), db.Text(query, 1))
		}
	})
}

func TestTextBindsAsWhatItsPlaceNeeds(t *testing.T) {
	eachMode(t, func(t *testing.T, db *origintest.Database) {
		db.Exec("CREATE TABLE things (n BIGINT, price DECIMAL(9, 2), name TEXT, doc JSON, seen TIMESTAMP NULL)")
		o := open(t, configFor(t, db.URL))
		is(t, exec(t, o, db.SQL("INSERT INTO things VALUES (?, ?, ?, ?, ?)"),
			Arg("9007199254740992"), Arg("1.25"), Arg(`a\b`), Arg(`["\\"]`), Arg("2024-02-29 01:02:03")), nil)
		greatest := map[bool]string{true: "max", false: "greatest"}[db.Kind == origintest.SQLite]
		is(t, exec(t, o, db.SQL("UPDATE things SET n = n + ?, price = "+greatest+"(price, ?, ?)"), Int(1), Arg("1"), Arg("0.5")), nil)
		for column, want := range map[string]string{"n": "9007199254740993", "price": "1.25", "name": `a\b`, "doc": `["\\"]`} {
			equal(t, db.Text("SELECT "+column+" FROM things WHERE seen = '2024-02-29 01:02:03'"), want)
		}
		for _, text := range []string{"7", "07", "-0", "1.50", "0.1", "0.00001", "1e3", "123456789.012345", "0.30000000000000004", "99999999999999999999"} {
			is(t, exec(t, o, db.SQL("UPDATE things SET name = ?"), Arg(text)), nil)
			equal(t, db.Text("SELECT name FROM things"), text)
		}
	})
}

func TestTextIsNeverCutDownToAnotherRowsID(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		withCounts(t, db)
		db.Exec("INSERT INTO counts VALUES (0, 1000)")
		if db.Kind == origintest.MariaDB {
			db.URL += "?sql_mode=%27%27" // a strict mode refuses the write by itself
		}
		o := open(t, configFor(t, db.URL))
		for _, id := range []string{"abc", "7x", "7:reviews", "7é", "7'", "7\xff", "7" + strings.Repeat("x", 300)} {
			for _, query := range []string{readViews, "SELECT views FROM counts WHERE id + 0 = ?"} {
				if _, err := o.Row(t.Context(), db.SQL(query), id); !errors.Is(err, ErrAbsent) {
					t.Errorf("%s with %q: %v", query, id, err)
				}
			}
			if err := o.Transact(t.Context(), 0, add(db, id)); err != nil {
				isOnly(t, err, ErrRefused)
			}
		}
		equal(t, db.Text("SELECT max(views) FROM counts"), "1000")
	})
}

func TestAnIDOfDigitsEqualsTextThatAQueryComputes(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.SQLite)
	db.Exec("CREATE TABLE codes (code TEXT, uses INTEGER); INSERT INTO codes VALUES ('123', 0)")
	o := open(t, configFor(t, db.URL))
	is(t, exec(t, o, "UPDATE codes SET uses = 1 WHERE lower(code) = ?", ID("123")), nil)
	row, err := o.Row(t.Context(), "SELECT uses FROM codes WHERE lower(code) = ?", "123")
	is(t, err, nil)
	equal(t, shown(row), []cell{{"uses", "1", Literal}})
}

func TestARowThatMayHaveMatchedAsTextIsNotAbsent(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.MariaDB)
	_, err := withPosts(t, db).Row(t.Context(), "SELECT id FROM posts WHERE id = ? OR left(title, 1) = ?", "x", "x")
	isOnly(t, err, ErrRefused)
}

func TestAFaultInARowsDataIsNotAnAbsentRow(t *testing.T) {
	eachServer(t, func(t *testing.T, db *origintest.Database) {
		db.Exec("CREATE TABLE docs (id VARCHAR(9), doc TEXT)")
		db.Exec(`INSERT INTO docs VALUES ('a', '{"price": $1')`)
		query, want := "SELECT doc + 0 FROM docs WHERE id = ?", error(nil)
		if db.Kind == origintest.Postgres {
			query, want = "SELECT doc::json FROM docs WHERE id = $1", ErrRefused
		}
		_, err := open(t, configFor(t, db.URL)).Row(t.Context(), query, "a")
		is(t, err, want)
	})
}

func TestOnlyAJSONColumnIsLiteral(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		db.Exec("CREATE TABLE docs (id INTEGER PRIMARY KEY, doc JSON, note TEXT)")
		o := open(t, configFor(t, db.URL))
		for id, text := range []string{`{"a":  [1]}`, `"é"`, "true"} {
			db.Exec("INSERT INTO docs VALUES (?, ?, ?)", id, text, text)
			for _, o := range []*Origin{o, open(t, configFor(t, db.URL))} {
				row, err := o.Row(t.Context(), db.SQL("SELECT doc, note AS doc FROM docs WHERE id = ?; -- both"), fmt.Sprint(id))
				is(t, err, nil)
				equal(t, shown(row), []cell{{"doc", text, Literal}, {"doc", text, Text}})
			}
		}
	})
}

func TestMySQLOptionsMayHaveCommas(t *testing.T) {
	t.Parallel()
	db := servers.Database(t, origintest.MariaDB)
	o := open(t, configFor(t, db.URL+"?charset=nonesuch,latin1&loc=Europe/Paris&timeTruncate=1µs&time_zone=%27%2B02:00%27&sql_mode='ANSI_QUOTES,NO_ZERO_DATE'"))
	row, err := o.Row(t.Context(), "SELECT concat_ws(' ', @@character_set_client, @@time_zone, @@sql_mode) AS s")
	is(t, err, nil)
	equal(t, shown(row), []cell{{"s", "latin1 +02:00 ANSI_QUOTES,NO_ZERO_DATE", Text}})
}
