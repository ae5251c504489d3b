package statement

import (
	"slices"
	"testing"

	"heatsink/internal/feature/origin"
)

const (
	sqlite   = origin.SQLite
	mysql    = origin.MySQL
	postgres = origin.Postgres
)

var additions = []struct {
	dialect origin.Kind
	query   string
	added   []int
}{
	{sqlite, "UPDATE posts SET views = views + ? WHERE id = ?", []int{0}},
	{sqlite, "update posts set VIEWS=?+Views where id=?", []int{0}},
	{sqlite, "UPDATE posts SET title = ?, views = views - ? WHERE id = ?", []int{1}},
	{sqlite, "UPDATE posts SET a = ?3, [views] = \"views\" + ?2 + ? WHERE id = ?1", []int{1, 3}},
	{sqlite, "UPDATE OR IGNORE main.posts SET views = MAX(0, posts.views + 1 + CAST(? AS INTEGER))", []int{0}},
	{sqlite, "UPDATE posts SET a = 'why? \\', /* ? */ views = -- ?\n views + ?", []int{0}},
	{sqlite, "UPDATE posts SET views = CASE WHEN views IS NULL THEN ? ELSE views + ? END", []int{1}},
	{sqlite, "INSERT INTO posts VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET views = views + excluded.views", []int{0, 1}},
	{postgres, "UPDATE posts SET views = COALESCE(views, 0) + $2 WHERE id = $1", []int{1}},
	{postgres, `UPDATE public.posts AS p SET "views" = (p."views")::bigint + ($1::text)::bigint * 2`, []int{0}},
	{postgres, "WITH u AS (UPDATE posts SET views = views + $1 WHERE doc ? 'a' RETURNING id) SELECT 1", []int{0}},
	{postgres, "INSERT INTO posts (id, views) VALUES ($2, $1) ON CONFLICT (id) DO UPDATE SET views = posts.views + EXCLUDED.views", []int{0}},
	{postgres, "INSERT INTO posts AS p (id, views) SELECT $1, $2 ON CONFLICT (id) DO UPDATE SET views = p.views + EXCLUDED.views", []int{1}},
	{postgres, "MERGE INTO posts p USING one ON p.id = $1 WHEN MATCHED THEN UPDATE SET views = p.views + $2 WHEN NOT MATCHED THEN DO NOTHING", []int{1}},
	{mysql, "UPDATE `posts` SET a = 'it\\'s?', `posts`.`views` = IFNULL(`posts`.`views`, 0) + ? # ?", []int{0}},
	{mysql, "UPDATE users u JOIN posts p ON p.owner = u.id SET p.views = p.views + ?", []int{0}},
	{mysql, "INSERT INTO posts (id, views) VALUES (?, ?) ON DUPLICATE KEY UPDATE views = views + VALUES(views)", []int{1}},
	{mysql, "INSERT INTO posts (id, views) VALUES (?, ?) AS new ON DUPLICATE KEY UPDATE views = posts.views + new.views", []int{1}},
	{mysql, "INSERT posts SET id = ?, views = ? ON DUPLICATE KEY UPDATE views = views + VALUE(views)", []int{1}},
	{mysql, "INSERT INTO posts (id, views) VALUES (?, ?) ON DUPLICATE KEY UPDATE views = views + ?", []int{2}},

	{sqlite, "UPDATE posts SET views = ?, version = version + 1 WHERE id = ? AND views <= ?", nil},
	{sqlite, "UPDATE posts SET total = other + ? WHERE total + ? > 0", nil},
	{sqlite, "UPDATE posts SET note = 'views = views + ?', views = ? -- , views = views + ?", nil},
	{sqlite, "UPDATE posts SET total = total + ? - today, today = ?", nil},
	{sqlite, "UPDATE posts SET views = views + MAX(? - views, 0)", nil},
	{sqlite, "UPDATE posts SET edits = edits + (views <> ?), n = n + CASE WHEN views < ? THEN 1 ELSE 0 END", nil},
	{sqlite, "UPDATE posts SET views = (SELECT views FROM archive WHERE id = ?) + ?", nil},
	{sqlite, "INSERT INTO posts VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET views = excluded.views, n = n + excluded.n", nil},
	{postgres, "UPDATE posts SET views = GREATEST(views, $1) + 0", nil},
	{postgres, "UPDATE posts SET views = a.views + $1 FROM archive a WHERE a.id = posts.id", nil},
	{postgres, "UPDATE posts SET note = $q$, views = views + $1 $q$, a = E'\\', views = views + $1'", nil},
	{mysql, "INSERT INTO posts (views, n) VALUES (?, 1) ON DUPLICATE KEY UPDATE views = VALUES(views), n = n + VALUES(n)", nil},
	{mysql, "CALL add_views(?, ?)", nil},
}

func TestArgumentsThatAreAddedToTheirOwnColumn(t *testing.T) {
	for _, c := range additions {
		var added []int
		for _, change := range Changes(c.query, c.dialect) {
			if added = append(added, change.Added...); change.Added != nil && change.Column != "views" {
				t.Errorf("%s: the column is %q", c.query, change.Column)
			}
		}
		if !slices.Equal(added, c.added) {
			t.Errorf("%s: got %v, want %v", c.query, added, c.added)
		}
	}
}

func TestArgumentsThatReplaceAColumn(t *testing.T) {
	for query, want := range map[string][]int{
		"UPDATE posts SET views = $2 WHERE id = $1":           {1},
		"UPDATE posts SET views = CAST($1 AS bigint)::bigint": {0},
		"UPDATE posts SET views = views + $1":                 nil,
		"UPDATE posts SET views = other + $1":                 nil,
	} {
		if got := Changes(query, postgres); len(got) != 1 || got[0].Table != "posts" || !slices.Equal(got[0].Copied, want) {
			t.Errorf("%s: got %+v, want %v", query, got, want)
		}
	}
}

func TestSelects(t *testing.T) {
	for query, want := range map[string]bool{
		"SELECT COALESCE(p.`Views`, 0) FROM posts p": true,
		"SELECT views FROM archive WHERE posts = 1":  false,
		"SELECT likes FROM posts WHERE views > 0":    false,
	} {
		if got := Selects(query, mysql, "posts", "views"); got != want {
			t.Errorf("%s: got %v", query, got)
		}
	}
}

// FuzzChanges checks that any text is survived, and that a comment changes nothing.
func FuzzChanges(f *testing.F) {
	for _, c := range additions {
		f.Add(c.query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		for _, dialect := range []origin.Kind{sqlite, mysql, postgres} {
			Selects(query, dialect, "posts", "views")
			plain, commented := Changes(query, dialect), Changes("/* UPDATE t SET a = a + ?, b = ' */"+query, dialect)
			if !slices.EqualFunc(plain, commented, func(a, b Change) bool { return a.Column == b.Column && slices.Equal(a.Added, b.Added) }) {
				t.Errorf("%s: %+v, and after a comment %+v", dialect, plain, commented)
			}
		}
	})
}
