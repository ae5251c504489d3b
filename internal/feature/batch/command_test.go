package batch

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestEqualReadsShareAReplyUnlessThatReordersAConnection(t *testing.T) {
	const a, b = "HGET k a", "HGET k b"
	for _, c := range []struct {
		merges  bool
		clients [5]uint64
		want    []string
	}{
		{true, [5]uint64{1, 2, 2, 2, 3}, []string{a, b, a}},
		{true, [5]uint64{}, []string{a, b, a, b}},
		{false, [5]uint64{1, 2, 2, 2, 3}, []string{a, a, b, a, b}},
	} {
		var reads []*Command
		for i, text := range []string{a, a, b, a, b} {
			reads = append(reads, &Command{Args: strings.Fields(text), Client: c.clients[i], Merges: c.merges})
		}
		var sent []string
		Send(func(commands ...[]string) (replies [][]byte, err error) {
			for _, args := range commands {
				sent, replies = append(sent, strings.Join(args, " ")), append(replies, []byte(strings.Join(args, " ")))
			}
			return replies, nil
		}, reads)
		if !slices.Equal(sent, c.want) {
			t.Errorf("%+v: sent %q", c, sent)
		}
		for _, r := range reads {
			if string(r.Result) != strings.Join(r.Args, " ") {
				t.Errorf("%q got the reply to %s", r.Args, r.Result)
			}
		}
	}
}

func TestAFailureReachesEveryCommand(t *testing.T) {
	lost, commands := errors.New("lost"), []*Command{{Merges: true}, {Merges: true}, {}}
	Send(func(...[]string) ([][]byte, error) { return nil, lost }, commands)
	for i, c := range commands {
		if _, err := c.Reply(); !errors.Is(err, lost) {
			t.Errorf("command %d got %v", i, err)
		}
	}
}
