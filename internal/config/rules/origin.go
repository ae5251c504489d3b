package rules

import "time"

// Source is a question to an origin. It has a Query or a Path, as its origin
// speaks SQL or HTTP.
type Source struct {
	Origin string // a name in the file's origins
	Query  string
	Path   string // in a Load, each <name> stands for that capture
}

// Load says where a key that Redis lacks comes from.
type Load struct {
	Source
	Args      []Arg // captures and the key only
	As        Format
	TTL       time.Duration // 0 for no expiry
	AbsentTTL time.Duration // how long it is remembered that the origin lacks the key; 0 for not at all

	MissOnError bool // a read whose load fails gets what a missing key gives, and not an error
}

// Format is the form in which a loaded row is stored.
type Format string

// The formats.
const (
	AsString Format = "string"
	AsJSON   Format = "json"
	AsHash   Format = "hash"
)

// Known lists the ids that exist. See Pattern.ID.
type Known struct {
	Source
	Every time.Duration
}

// Prewarm says which keys to load ahead of their traffic. See Pattern.Key.
type Prewarm struct {
	Source     // lists ids, unless it has neither a Query nor a Path
	Top    int // how many of the most read keys come before those
	Rate   int // keys a second
}

// HasList reports whether an origin is asked for ids.
func (p *Prewarm) HasList() bool { return p.Query != "" || p.Path != "" }

// Persist says how a changed key is written back. Its origin speaks SQL.
type Persist struct {
	Source
	Args   []Arg
	Every  time.Duration
	Repair time.Duration // between two passes over all keys; 0 for a multiple of Every

	Overwrite bool // Redis's value replaces the row's, whatever that is
}

// Arg is what one placeholder of a query is bound to.
type Arg struct {
	Kind ArgKind
	Name string // of the capture or the field

	Delta bool // the change since the last write, and not the value
}

// FromRedis reports whether the argument is read from the key's value, and not its name.
func (a Arg) FromRedis() bool { return a.Kind != ArgCapture && a.Kind != ArgKey }

// String returns the argument as a rule spells it.
func (a Arg) String() string {
	text := string(a.Kind)
	switch a.Kind {
	case ArgCapture:
		text = a.Name
	case ArgField:
		text += "." + a.Name
	}
	if a.Delta {
		return "delta." + text
	}
	return text
}

// ArgKind is where an Arg gets its value.
type ArgKind string

// The kinds of Arg. Only a Persist has the last three, which are read from Redis.
const (
	ArgCapture ArgKind = "capture"
	ArgKey     ArgKind = "key"
	ArgValue   ArgKind = "value"
	ArgCount   ArgKind = "count"
	ArgField   ArgKind = "field"
)

// UsesOrigin reports whether the policy's keys are loaded or persisted.
func (p *Policy) UsesOrigin() bool { return p.Load != nil || p.Persist != nil }
