package change

import (
	"math/big"
	"regexp"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/script"
)

// Writer is one round of the write-back, and the row of the ledger that it commits with.
type Writer struct{ Ledger, Round string }

// Ask is what a Writer knows when it takes a key's changes.
type Ask struct {
	Writer
	Fenced   string // a round of another ledger, which can no longer commit
	Written  int64  // the id up to which the row has every batch
	Void     int64  // the time up to which it had every change, before Redis went back in time
	All      bool   // also what is not due yet
	Upgraded int64  // the time until which an older heatsink may have written the row
}

// Take returns the call that ParseTaken reads the reply of. It may be repeated.
func (k Key) Take(a Ask) script.Call {
	all := ""
	if a.All {
		all = "all"
	}
	return k.Call(takeScript, a.Ledger, a.Round, a.Fenced, itoa(a.Written), itoa(a.Void), all, itoa(a.Upgraded))
}

// Finding is what a Take has found. It is spelled as the script returns it.
type Finding string

// The findings.
const (
	Changed Finding = "batch"
	Same    Finding = "same"    // nothing is due
	Missing Finding = "missing" // likewise, and the key has gone
	Unfit   Finding = "unfit"   // likewise, and a part has the wrong type or is too large
	Foreign Finding = "foreign" // it has been taken with another ledger, as before its slot moved
)

// Taken is the reply to a Take.
type Taken struct {
	Finding
	Wait   time.Duration // until a batch is due, or negative if there is none; not for Changed
	Holder Writer        // for Foreign
	Batch                // for Changed
}

// Batch is changes that are written together, once.
type Batch struct {
	ID       int64 // about when it began, in milliseconds of Redis's clock; it only grows
	Changed  int64 // when the last of them was made
	Absolute bool  // an older heatsink may have written some of them
	Again    bool  // it has been taken before, with an unknown outcome
	Unproven bool  // the key's value did not come from the row
	Steps    map[Part]Step
}

// Step is what has happened to one part.
type Step struct {
	To      string // its value after the batch, if it has one
	Missing bool
	Unfit   bool

	By    string // the sum of its changes as a number; "" if it has not changed
	Fixed bool   // the row is to have To, whatever it holds
	Said  string // the last number that it was set to
	Cut   string // the part of a fall that the row may have already, and that takes it no lower than To
}

// ParseTaken takes a reply that is no error.
func ParseTaken(parts []Part, reply redcon.RESP) Taken {
	e := script.Elements(reply)
	switch t := (Taken{Finding: Finding(e[0].String())}); t.Finding {
	case Foreign:
		t.Holder = Writer{e[2].String(), e[3].String()}
		return t
	case Changed:
		t.Batch = Batch{
			ID: e[1].Int(), Changed: e[2].Int(), Absolute: e[3].Int() == 1, Again: e[4].Int() == 1, Unproven: e[5].Int() == 1,
			Steps: make(map[Part]Step, len(parts)),
		}
		for i, part := range parts {
			f := script.Elements(e[6+i])
			step := Step{By: f[1].String(), Fixed: f[2].Int() == 1, Said: f[3].String(), Cut: f[4].String()}
			if f[0].Type == redcon.Bulk {
				step.To = f[0].String()
			} else {
				step.Missing, step.Unfit = f[0].Int() == 0, f[0].Int() == 1
			}
			t.Steps[part] = step
		}
		return t
	default:
		t.Wait = Wait(e[1])
		return t
	}
}

// Wait reads the reply to Settle or Release.
func Wait(reply redcon.RESP) time.Duration { return time.Duration(reply.Int()) * time.Millisecond }

// Row is a row as a load would store it: each part that is not NULL.
type Row map[Part]string

// Settle ends a batch that has been committed. With the row as it was before and after
// that, the key is brought up to the row. It may be repeated.
func (k Key) Settle(id int64, before, after Row) script.Call {
	return k.settle([]string{"", itoa(id)}, before, after)
}

func (k Key) settle(args []string, before, after Row) script.Call {
	for _, part := range Parts(k.Policy) {
		if after != nil {
			args = append(args, before.encode(part), after.encode(part))
		}
	}
	return k.Call(settleScript, args...)
}

func (r Row) encode(part Part) string {
	if text, found := r[part]; found {
		return "=" + text
	}
	return ""
}

// Release gives back a batch that the row is known not to have. If the row is given, the key
// becomes that plus its changes. An unmatched batch is dropped a day after its key has gone.
func (k Key) Release(w Writer, unmatched bool, row Row) script.Call {
	if unmatched {
		return k.settle([]string{w.Round, "unmatched"}, nil, row)
	}
	return k.settle([]string{w.Round, "failed"}, nil, row)
}

// Adopt has the key's present value written as it is.
func (k Key) Adopt() script.Call { return k.Call(adoptScript) }

// Apply returns what a row that holds current is to hold. rebase.lua does the same.
func (s Step) Apply(current string, null bool) string {
	if null {
		current = "0"
	}
	if s.Fixed || s.Said != "" && (null || current == s.Said) || !IsNumber(current) {
		return s.To
	}
	sum := Add(current, s.By, 1)
	if s.Cut != "" && IsNumber(s.To) && below(sum, s.To) {
		if sum = Add(sum, s.Cut, 1); below(s.To, sum) {
			sum = s.To
		}
	}
	if !Equal(sum, s.To) {
		return sum
	}
	return s.To // as the client spelt it
}

var number = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)

// IsNumber reports whether text is a plain decimal, as decimal.lua does.
func IsNumber(text string) bool { return len(text) <= 64 && number.MatchString(text) }

// Equal reports whether two values are the same text, or the same number.
func Equal(a, b string) bool { return a == b || IsNumber(a) && IsNumber(b) && Add(a, b, -1) == "0" }

func below(a, b string) bool { return Add(a, b, -1)[0] == '-' }

// Add returns a + sign * b for two decimals, exactly and with no zero to spare.
func Add(a, b string, sign int64) string {
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	x.Add(x, y.Mul(y, big.NewRat(sign, 1)))
	digits, _ := x.FloatPrec()
	return x.FloatString(digits)
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
