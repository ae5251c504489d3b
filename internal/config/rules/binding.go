package rules

import "fmt"

// misfit is why a key that matches a rule is not the key of a row.
type misfit uint8

const (
	fits          misfit = iota
	ordinary             // the rule is not meant for it
	otherDatabase        // and the rule does not say which is meant
	otherSpelling
	looseID
)

// Binds reports whether a key that matches the rule is the one key of its row, and so
// is loaded and persisted. It borrows key.
func (p *Policy) Binds(db int, key []byte) bool { return p.misfit(db, key) == fits }

// Loads reports whether the key comes from an origin when Redis lacks it.
func (p *Policy) Loads(db int, key []byte) bool { return p.Load != nil && p.Binds(db, key) }

func (p *Policy) misfit(db int, key []byte) misfit {
	switch {
	case !p.UsesOrigin(), db != p.DB && p.DBGiven:
		return ordinary
	case db != p.DB && p.Persist != nil:
		return otherDatabase
	case p.CodecGiven && isJava(key) != (p.Codec == Java):
		return otherSpelling
	case p.looseCapture(key) != "":
		return looseID
	}
	return fits
}

// looseCapture looks only at the captures that a query is given. No database sees the
// others, and an HTTP origin's answer for a path is that path's value.
func (p *Policy) looseCapture(key []byte) string {
	var load, persist []Arg
	if p.Load != nil {
		load = p.Load.Args
	}
	if p.Persist != nil {
		persist = p.Persist.Args
	}
	return p.Pattern.looseNumber(key, load, persist)
}

// CheckKey says why a key does not bind, if its client would expect it to, and what
// to change in the rule. The text is printable ASCII.
func (p *Policy) CheckKey(db int, key []byte) error {
	switch p.misfit(db, key) {
	case otherDatabase:
		return fmt.Errorf("the rule %+q persists the keys of database %d, and this is database %d; give the rule db: N to say which one is meant",
			p.Match, p.DB, db)
	case otherSpelling:
		return fmt.Errorf("the rule %+q has key_codec: %v, and this key is spelt another way", p.Match, p.Codec)
	case looseID:
		return fmt.Errorf("a database could read its <%[1]s> as the number of another key's row; in the rule %+[2]q, write <%[1]s:int>, <%[1]s:word> or <%[1]s:text>",
			p.looseCapture(key), p.Match)
	}
	return nil
}

// UntypedMatch returns Match without the types of its captures, for a rule that
// UsesOrigin. Stored names are digests of it, so that they stay the same when a type
// is added.
func (p *Policy) UntypedMatch() string {
	if p.Pattern == nil {
		return p.Match
	}
	return p.Pattern.untyped
}
