package command

import "testing"

func TestHandOverGoesByCommandAndReply(t *testing.T) {
	const ok, null, null3, value, refusal = "+OK\r\n", "$-1\r\n", "_\r\n", "$0\r\n\r\n", "-ERR no\r\n"
	const one, zero, list, empty, nullList = ":1\r\n", ":0\r\n", "*2\r\n", "*0\r\n", "*-1\r\n"
	for line, c := range map[string]struct{ yes, no []string }{
		"SET k v":                   {no: []string{ok}},
		"SET nx nx EX 5":            {no: []string{ok}},
		"SET k v PX 5 nX":           {[]string{ok}, []string{null, null3, refusal}},
		"SET k v IFEQ old":          {[]string{ok}, []string{null}},
		"SET k v NX GET":            {yes: []string{null, null3, value}},
		"SET":                       {no: []string{refusal}},
		"MSETEX 1 k v NX":           {[]string{one}, []string{zero}},
		"HSETEX k FNX FIELDS 1 f v": {[]string{one}, []string{zero}},
		"HSETEX k FIELDS 1 f v":     {no: []string{one}},
		"SETNX k v":                 {[]string{one}, []string{zero}},
		"MSETNX k v":                {[]string{one}, []string{zero}},
		"HSETNX k f v":              {[]string{one}, []string{zero}},
		"GETSET k v":                {yes: []string{null, value}},
		"GETDEL k":                  {yes: []string{null, value}},
		"LPOP k":                    {[]string{value, list}, []string{null, null3, nullList, empty}},
		"BLMOVE a b LEFT LEFT 0":    {[]string{value}, []string{null, nullList}},
		"SPOP k 2":                  {[]string{list, "~1\r\n"}, []string{empty, "~0\r\n"}},
		"ZREM k m":                  {[]string{one}, []string{zero}},
		"SMOVE a b m":               {[]string{one}, []string{zero}},
		"BZPOPMIN k 0":              {[]string{list}, []string{nullList}},
		"XREAD BLOCK 0 STREAMS k $": {[]string{list, "%1\r\n"}, []string{nullList, null3}},
		"XRANGE k - +":              {[]string{list}, []string{empty}},
		"EXEC":                      {yes: []string{list, empty, nullList}},
		"EVALSHA s 0":               {yes: []string{null, zero, refusal}},
		"FCALL_RO f 0":              {yes: []string{null}},
		"MODULE.POP k":              {yes: []string{null, refusal}},
		"CLIENT NOVELTY":            {no: []string{ok}},
		"GET k":                     {no: []string{value}},
		"INCR k":                    {no: []string{one}},
	} {
		args := split(line)
		kind := Lookup(args).HandOver(args, len(args))
		for want, replies := range map[bool][]string{true: c.yes, false: c.no} {
			for _, reply := range replies {
				if kind.By([]byte(reply)) != want {
					t.Errorf("%s answered by %q: a hand-over is %t", line, reply, !want)
				}
			}
		}
	}
}

func TestSetWhoseOptionsAreNotInMemoryIsAHandOver(t *testing.T) {
	if args := split("SET k"); Lookup(args).HandOver(args, 4) != OnAnyReply {
		t.Error("its NX would be missed")
	}
}
