package counter

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/redistest"
)

func FuzzParseMember(f *testing.F) {
	f.Add("3:likes 1")
	f.Add("epoch AB 1,2 0:a:b c")
	f.Fuzz(func(t *testing.T, text string) {
		if l, ok := parseMember(text); ok && !strings.HasSuffix(text, ":"+l.key.Name) {
			t.Errorf("%q gave the key %q", text, l.key.Name)
		}
		want := layout{dbkey.Key{DB: 3, Name: text}, "AB", []string{"1", "22"}}
		if got, ok := parseMember(want.member()); !ok || got.key != want.key || got.subKey(1) != want.subKey(1) {
			t.Errorf("%q came back as %+v", want.member(), got)
		}
	})
}

func FuzzParseSale(f *testing.F) {
	f.Add("OTHER=3 SOME=4", uint32(7))
	f.Add(strings.Repeat("OTHER=1 ", maxCounts/8), uint32(0))
	f.Fuzz(func(t *testing.T, others string, count uint32) {
		const head, known = "2 ID 1000 0 0 ", 99
		parseSale(others, "ME", known)
		if strings.Contains(" "+others, " ME=") {
			return
		}
		for _, counts := range []string{fmt.Sprint("ME=", count, " ", others), fmt.Sprint(others, " ME=", count)} {
			if got := parseSale(head+counts, "ME", known); got != (sale{"ID", int64(count)}) {
				t.Errorf("%q gave %+v", counts, got)
			}
		}
		got := parseSale(head+others, "ME", known)
		if full := len(" "+others) >= maxCounts; full && got.count != known || !full && got.count != 0 {
			t.Errorf("a list of %d bytes without the caller gave %+v", len(others), got)
		}
	})
}

func FuzzCommandsBetween(f *testing.F) {
	f.Add("# Commandstats\r\ncmdstat_set:calls=3,usec=9\r\ncmdstat_config|get:calls=1\r\nkeyspace_misses:2", uint16(1))
	f.Fuzz(func(t *testing.T, info string, gets uint16) {
		with := func(calls int) []byte { return fmt.Appendf(nil, "%s\r\ncmdstat_get:calls=%d,usec=5\r\n", info, calls) }
		if got, want := commandsBetween(with(4), with(5+int(gets))), (map[string]int{"get": 1 + int(gets)}); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func FuzzWithSums(f *testing.F) {
	f.Add("likes", "title", "$1\r\n*2", int64(-5))
	f.Fuzz(func(t *testing.T, field, other, text string, n int64) {
		if field == other {
			return
		}
		sums := map[string]*sum{"k": {values: map[string]int64{hashField + field: n}}}
		for _, read := range []struct{ args, sent, want []string }{
			{[]string{"hgetall", "k"}, []string{other, field, field, "1"}, []string{other, field, field, itoa(n)}},
			{[]string{"hmget", "k", field, other}, []string{"1", text}, []string{itoa(n), text}},
			{[]string{"mget", "k", "j"}, []string{text, field}, []string{text, field}},
		} {
			got := withSums(read.args[0], read.args, []byte(redistest.Encode(read.sent...)), sums)
			if want := redistest.Encode(read.want...); string(got) != want {
				t.Errorf("%q: got %q, want %q", read.args, got, want)
			}
		}
	})
}
