package rules

// Binds reports whether a key that matches the rule is the one key of its row, and so
// is loaded and persisted.
func (p *Policy) Binds(db int, _ []byte) bool {
	return p.UsesOrigin() && (db == p.DB || p.Persist == nil && !p.DBGiven)
}

// FieldCodec is how an application turns the name of a hash's field into the bytes that Redis has.
type FieldCodec uint8

// Field returns the field that has this name.
func (c FieldCodec) Field(name string) string { return name }

// UntypedMatch returns Match without the types of its captures. Stored names are
// digests of it, so that they stay the same when a type is added.
func (p *Policy) UntypedMatch() string { return p.Match }
