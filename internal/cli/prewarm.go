package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"heatsink/detector"
	"heatsink/internal/cli/view"
)

const (
	// A request has at most this many keys or bytes, well within the API's limit.
	batchKeys  = 1000
	batchBytes = 128 << 10
	// maxNamed is how many missing keys are named.
	maxNamed = 10
)

type prewarmRequest struct {
	Texts []string `json:"keys"`
	Bytes [][]byte `json:"keys_base64"`
	DB    int      `json:"db"`
	TTL   string   `json:"ttl"`
}

// take adds a batch of keys, and returns the rest. Text is sent as text, for the
// sidecar's codec to make a key of.
func (r *prewarmRequest) take(keys []string) []string {
	for n, size := 0, 0; n < batchKeys && size < batchBytes && len(keys) > 0; n, keys = n+1, keys[1:] {
		if size += len(keys[0]); utf8.ValidString(keys[0]) {
			r.Texts = append(r.Texts, keys[0])
		} else {
			r.Bytes = append(r.Bytes, []byte(keys[0]))
		}
	}
	return keys
}

type prewarmReply struct {
	Keys, Hot, Missing, Loaded, Unchecked int

	MissingKeys []string `json:"missing_keys"`
	Problem     string
	outcome

	unsent int // of the list, and not among Keys
}

func prewarmCommand(p Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prewarm FILE",
		Short: "Make a list of keys hot ahead of their traffic",
		Long: `Makes the keys in FILE hot ahead of their traffic, with --fleet at every sidecar, and counts those
that Redis lacks. FILE has one key on each line, as heatsink top --keys writes it; - is standard input.`,
	}
	db := cmd.Flags().Int("db", 0, "database `N` of the keys")
	ttl := cmd.Flags().Duration("ttl", time.Hour, "`DURATION` for which they stay hot")
	return withClient(cmd, p, func(ctx context.Context, p Process, api *client, args []string) error {
		if len(args) != 1 {
			return Usagef("want heatsink prewarm FILE, or - for standard input")
		}
		keys, err := readList(p, args[0])
		if err != nil {
			return err
		}
		listed := len(keys)
		if listed > detector.MaxPushed {
			fmt.Fprintf(p.Stderr, "the list has %d keys, and at most %d fit\n", listed, detector.MaxPushed)
			if keys, err = worthSending(ctx, api, keys); err != nil {
				return err
			}
		}
		total := prewarmReply{unsent: listed - len(keys)}
		for rest := keys; len(rest) > 0; {
			request := prewarmRequest{DB: *db, TTL: ttl.String()}
			rest = request.take(rest)
			var reply prewarmReply
			if err := api.call(ctx, http.MethodPost, "/prewarm", request, &reply); err != nil {
				return fmt.Errorf("after %d of %d keys: %w", total.Keys, len(keys), err)
			}
			if total.add(reply); len(rest) > 0 {
				fmt.Fprintf(p.Stderr, "%d of %d keys, %d missing\n", total.Keys, len(keys), total.Missing)
			}
		}
		return total.print(p, *ttl)
	})
}

// worthSending returns the start of a list that is too long, with as many keys as can be
// hot. It returns them all if a rule may load them, since that needs no room.
func worthSending(ctx context.Context, api *client, keys []string) ([]string, error) {
	type rule struct{ Load *struct{} }
	var inForce struct{ Rules []rule }
	if err := api.call(ctx, http.MethodGet, "/rules", nil, &inForce); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(inForce.Rules, func(r rule) bool { return r.Load != nil }) {
		return keys, nil
	}
	n := 0
	for room := detector.MaxPushed; room > 0 && n < len(keys); n++ {
		if len(keys[n]) <= detector.MaxKeyLen {
			room--
		}
	}
	return keys[:n], nil
}

func readList(p Process, path string) (keys []string, err error) {
	in, name := p.Stdin, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in, name = file, path
	}
	if keys, err = readKeys(in, name); err == nil && len(keys) == 0 {
		err = fmt.Errorf("%s has no keys", name)
	}
	return keys, err
}

func (r *prewarmReply) add(more prewarmReply) {
	r.Keys, r.Hot, r.Missing = r.Keys+more.Keys, r.Hot+more.Hot, r.Missing+more.Missing
	r.Loaded, r.Unchecked = r.Loaded+more.Loaded, r.Unchecked+more.Unchecked
	r.MissingKeys = append(r.MissingKeys, more.MissingKeys[:min(len(more.MissingKeys), maxNamed-len(r.MissingKeys))]...)
	r.Problem, r.outcome = cmp.Or(r.Problem, more.Problem), cmp.Or(r.outcome, more.outcome)
}

// print returns an error if not every key is hot everywhere.
func (r *prewarmReply) print(p Process, ttl time.Duration) error {
	missing := fmt.Sprintf("; %d missing in Redis", r.Missing)
	if r.Unchecked == r.Keys {
		missing = ""
	} else if r.unsent > 0 {
		missing = fmt.Sprintf("; %d of the first %d missing in Redis", r.Missing, r.Keys)
	}
	fmt.Fprintf(p.Stdout, "%d of %d keys are hot for %v%s\n", r.Hot, r.Keys+r.unsent, ttl, missing)
	for _, key := range r.MissingKeys {
		fmt.Fprintln(p.Stdout, "  missing:", view.Key(key))
	}
	if more := r.Missing - len(r.MissingKeys); more > 0 {
		fmt.Fprintf(p.Stdout, "  and %d more\n", more)
	}
	if r.Loaded > 0 {
		fmt.Fprintf(p.Stdout, "%d loaded into Redis\n", r.Loaded)
	}
	if r.Unchecked > 0 {
		fmt.Fprintf(p.Stdout, "%d not checked: %s\n", r.Unchecked+r.unsent, view.Text(r.Problem))
	} else if r.Problem != "" {
		fmt.Fprintf(p.Stdout, "not all could be loaded: %s\n", view.Text(r.Problem))
	}
	if err := r.tell(p); err != nil {
		return err
	}
	if cold := r.Keys + r.unsent - r.Hot; cold > 0 {
		return fmt.Errorf("%d keys are not hot: at most %d can be prewarmed at once, each of up to %d bytes", cold, detector.MaxPushed, detector.MaxKeyLen)
	}
	return nil
}
