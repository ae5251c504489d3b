package rules

import (
	"fmt"
	"strings"
	"testing"
)

var byID = []Arg{{Kind: ArgCapture, Name: "id"}}

func withPattern(t *testing.T, p Policy) *Policy {
	t.Helper()
	var err error
	if p.Pattern, err = NewPattern(p.Match, p.Codec); err != nil {
		t.Fatal(err)
	}
	return &p
}

func TestABareCaptureBindsUnlessItIsANumberInAnotherSpelling(t *testing.T) {
	bare := withPattern(t, Policy{Match: "<day>/*/<id>", Load: &Load{Args: byID}})
	typed := withPattern(t, Policy{Match: "<day>/*/<id:text>", Load: &Load{Args: byID}})
	for binds, ids := range map[bool][]string{
		true:  {"7", "0", "-7", "1000", "alice", "a7", "e7", "-", ".", "-x", "--7", "- 7", " x", "商7"},
		false: {"07", "+7", "-0", "-07", " 7", "\t7", "\xa07", "7 ", "7.0", "7e0", ".7e1", "-.7e1", "0x7", "1_000", "7:reviews", "7x"},
	} {
		for _, id := range ids {
			key := []byte("01-02/03/" + id)
			if err := bare.CheckKey(0, key); bare.Binds(0, key) != binds || (err == nil) != binds || !typed.Binds(0, key) {
				t.Errorf("%q: want it to bind: %v; got %v", id, binds, err)
			}
		}
	}
}

func TestOneDatabaseAndOneSpellingBind(t *testing.T) {
	load, persist, plain, java := &Load{}, &Persist{}, "v:7", Java.Key("v:7")
	for i, c := range []struct {
		Policy
		db      int
		key     string
		binds   bool
		problem string
	}{
		{Policy{Load: load}, 1, plain, true, ""},
		{Policy{Load: load, DBGiven: true}, 1, plain, false, ""},
		{Policy{Persist: persist, DB: 1}, 1, plain, true, ""},
		{Policy{Persist: persist, DB: 1}, 0, plain, false, "db: N"},
		{Policy{Persist: persist, DBGiven: true, CodecGiven: true}, 1, java, false, ""},
		{Policy{Load: load, Codec: Java}, 0, plain, true, ""},
		{Policy{Load: load, Codec: Java, CodecGiven: true}, 0, java, true, ""},
		{Policy{Load: load, Codec: Java, CodecGiven: true}, 0, plain, false, "key_codec: java"},
		{Policy{Load: load, CodecGiven: true}, 0, java, false, "key_codec: plain"},
		{Policy{Persist: &Persist{Args: byID}, Codec: Java}, 0, Java.Key("v:07"), false, "<id:int>, <id:word> or <id:text>"},
	} {
		c.Match = "v:<id>"
		p := withPattern(t, c.Policy)
		err := p.CheckKey(c.db, []byte(c.key))
		if p.Binds(c.db, []byte(c.key)) != c.binds || (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

func TestUntypedMatchIsTheMatchAsItWasBeforeItsTypes(t *testing.T) {
	for match, want := range map[string]string{
		"v:<id>":                         "v:<id>",
		`<a:int>\<b:int>[<:]*?é<c:word>`: `<a>\<b:int>[<:]*?é<c>`,
	} {
		if got := withPattern(t, Policy{Match: match}).UntypedMatch(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFieldsAreSpeltAsTheirSerializersDo(t *testing.T) {
	for _, c := range []struct {
		codec      FieldCodec
		name, want string
	}{
		{PlainFields, "views", "views"},
		{JavaFields, "views", "\xac\xed\x00\x05t\x00\x05views"},
		{JSONFields, "views", `"views"`},
		{JSONFields, "<\"\\/\n\x1fé\u2028\U0001f600", `"<\"\\/\n\u001Fé` + "\u2028" + `\uD83D\uDE00"`},
	} {
		if got := c.codec.Field(c.name); got != c.want || c.codec.name([]byte(got)) != c.name {
			t.Errorf("%v: got %q, want %q", c.codec, got, c.want)
		}
	}
}

func TestOnlyAnotherSpellingOfTheRulesOwnFieldIsRefused(t *testing.T) {
	loads := func(query string) *Load { return &Load{Source: Source{Query: query}, As: AsHash} }
	persists := func(name string) *Persist { return &Persist{Args: []Arg{{Kind: ArgField, Name: name}}} }
	for i, c := range []struct {
		Policy
		refused, accepted []string
	}{
		{Policy{Persist: persists("views")}, []string{`"views"`, Java.Key("views")}, []string{"views", `"other"`, `"`, `""`, `"views`}},
		{Policy{Persist: persists("views"), FieldCodec: JSONFields}, []string{"views", Java.Key("views")}, []string{`"views"`, "other"}},
		{Policy{Load: loads(`SELECT "views" FROM posts`)}, []string{`"views"`}, []string{`"view"`}},
		{Policy{Load: loads("SELECT * FROM posts"), FieldCodec: JavaFields}, []string{"any", `"any"`}, []string{Java.Key("any"), "7", "\xac\xed\x00\x05sr"}},
		{Policy{Load: loads("SELECT views AS `\"views\"` FROM posts")}, nil, []string{`"views"`}},
		{Policy{Load: loads("SELECT * FROM quoted"), Persist: persists(`"views"`)}, nil, []string{`"views"`}},
	} {
		for n, field := range append(c.refused, c.accepted...) {
			if err := c.CheckField([]byte(field)); (err != nil) != (n < len(c.refused)) {
				t.Errorf("case %d, %q: got %v", i, field, err)
			}
		}
	}
}

func TestBindingDoesNotAllocate(t *testing.T) {
	p := withPattern(t, Policy{
		Match: "<shop:word>:<n:int>:<id>", Codec: Java, CodecGiven: true, FieldCodec: JSONFields,
		Load: &Load{Args: byID, As: AsHash}, Persist: &Persist{Args: byID},
	})
	set, _ := NewSet(Policy{}, []Policy{*p})
	key, field := []byte(Java.Key("a:1:7")), []byte(`"views"`)
	if n := testing.AllocsPerRun(100, func() {
		if p := set.For(key); !p.Binds(0, key) || p.CheckField(field) != nil {
			t.Error("it is refused")
		}
	}); n > 0 {
		t.Fatalf("%v allocations", n)
	}
}
