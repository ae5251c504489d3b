package upstream

import "heatsink/internal/redis/resp"

// maxAnswer is how much of its reply Ask keeps.
const maxAnswer = 256

// Ask sends a command with a short reply on the fill connection, and calls done
// once with the start of that reply, or with "" if none will come. It does not wait.
func (f *Filler) Ask(done func(reply string), args ...string) {
	q := &question{done: done}
	if f.fill.Send(q, AppendCommand(nil, args...), 1) != nil {
		q.Fail()
	}
}

type question struct {
	done  func(string) // nil once called
	reply []byte
}

func (q *question) Receive(piece resp.Piece) {
	q.reply = append(q.reply, piece.Bytes[:min(len(piece.Bytes), maxAnswer-len(q.reply))]...)
	if piece.Last {
		q.finish(string(q.reply))
	}
}

func (q *question) Flush() {}

func (q *question) Fail() { q.finish("") }

func (q *question) finish(reply string) {
	if done := q.done; done != nil {
		q.done = nil
		done(reply)
	}
}
