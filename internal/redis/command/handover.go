package command

import "heatsink/internal/redis/resp"

// HandOver says which replies to a command are a hand-over: they give the client
// a lock, a job or a message, on which it may go on to read what another wrote.
type HandOver uint8

const (
	// NoHandOver is for most commands.
	NoHandOver HandOver = iota
	// OnResult is for a conditional write that took place, or a pop that found something.
	OnResult
	// OnAnyReply is for a command whose nil or error may be news too.
	OnAnyReply
	// OnScriptReply is OnAnyReply for a script, which an operator may vouch for.
	OnScriptReply

	// byOptions stands in the table for one of the first three.
	byOptions
)

// HandOver returns the kind of one call. args and argc are as in AppendKeys.
func (s *Spec) HandOver(args [][]byte, argc int) HandOver {
	if s.handOver != byOptions {
		return s.handOver
	}
	return s.handOverByOptions(args, argc)
}

// handOverByOptions reads SET, MSETEX and HSETEX. In the last two, a value that is
// spelt as an option is taken for it, which costs a little speed and nothing else.
func (s *Spec) handOverByOptions(args [][]byte, argc int) HandOver {
	if len(args) < argc {
		return OnAnyReply
	}
	kind, first := NoHandOver, 2
	if s.Name == "set" {
		first = 3
	}
	for _, arg := range args[min(len(args), first):] {
		if isOption(arg, "get") {
			return OnAnyReply
		}
		for _, condition := range [...]string{"nx", "xx", "fnx", "fxx", "ifeq", "ifne", "ifdeq", "ifdne"} {
			if isOption(arg, condition) {
				kind = OnResult
			}
		}
	}
	return kind
}

// By reports whether the reply that begins with start is a hand-over.
func (h HandOver) By(start []byte) bool {
	if h != OnResult {
		return h != NoHandOver
	}
	switch start[0] {
	case '-', '!', '_':
		return false
	case ':', '*', '~', '%':
		return start[1] != '0' && start[1] != '-'
	}
	return !resp.HasPrefix(start, "$-1")
}
