package topology

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"
)

// A view is one cluster member's layout. It comes from CLUSTER SLOTS, which
// names nodes as redirects do, whatever the settings for hostnames and TLS.
type view struct {
	layout
	from     string
	troubled bool // its cluster is down, perhaps because it is the one cut off
	suspects bool // it has lost touch with some primary
}

func (t *Topology) lookAtCluster(ctx context.Context) error {
	v, err := t.firstView(ctx, t.informants())
	if err != nil {
		return fmt.Errorf("no member of the cluster gives its slots: %w", err)
	}
	if promoted := t.wronglyDemoted(ctx, v.layout); promoted != "" {
		t.askFirst(promoted)
		t.Nudge()
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err() // silence proves nothing now
	}
	if v.troubled {
		t.askFirst("")
	} else {
		t.askFirst(v.from)
	}
	t.apply(v.layout)
	t.checkStrays(ctx)
	t.checkPrimaries(ctx, v.suspects)
	return nil
}

// askFirst chooses the next informant, or with "" leaves it to chance. Staying
// with one keeps the Map from going back and forth while news spreads.
func (t *Topology) askFirst(address string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.informant = address
}

// informants returns whom to ask, in order. The seeds are last, but no later than
// from fourth on: when all members have moved, only their names lead to them.
func (t *Topology) informants() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var addresses []string
	for address, m := range t.members {
		if m.mapped {
			addresses = append(addresses, address)
		}
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	seeds := slices.DeleteFunc(t.seeds(), func(seed string) bool { return slices.Contains(addresses, seed) })
	addresses = slices.Insert(addresses, min(len(addresses), 3), seeds...)
	if i := slices.Index(addresses, t.informant); i > 0 {
		addresses[0], addresses[i] = addresses[i], addresses[0]
	}
	return addresses
}

func (t *Topology) firstView(ctx context.Context, addresses []string) (view, error) {
	ctx, cancel := t.bound(ctx)
	defer cancel()
	return firstAnswer(ctx, oneByOne(addresses), headStart, t.askView)
}

func clusterInfo() []any { return []any{"CLUSTER", "INFO"} }

func (t *Topology) askView(ctx context.Context, address string) (view, error) {
	v := view{layout: layout{cluster: true, askedAt: time.Now()}, from: address}
	replies, err := t.askNode(ctx, address, []any{"CLUSTER", "SLOTS"}, clusterInfo())
	if err != nil {
		return view{}, err
	}
	v.troubled = infoField(replies[1], "cluster_state") == "fail"
	v.suspects = infoField(replies[1], "cluster_slots_ok") != infoField(replies[1], "cluster_slots_assigned")
	if v.spans, err = parseSlots(replies[0], hostOf(address)); err == nil && len(v.spans) == 0 {
		err = errNoSlots
	}
	return v, err
}

var errBadSlots = errors.New("malformed reply to CLUSTER SLOTS")

// parseSlots reads a reply to CLUSTER SLOTS from a server at ownHost.
func parseSlots(reply any, ownHost string) ([]span, error) {
	entries, ok := reply.([]any)
	if !ok {
		return nil, errBadSlots
	}
	var spans []span
	for _, entry := range entries {
		parts, _ := entry.([]any)
		if len(parts) < 3 {
			return nil, errBadSlots
		}
		first, isFirst := parts[0].(int64)
		last, isLast := parts[1].(int64)
		if !isFirst || !isLast || first < 0 || first > last || last >= Slots {
			return nil, errBadSlots
		}
		s := span{first: int(first), last: int(last), primary: parseEndpoint(parts[2], ownHost)}
		for _, replica := range parts[3:] {
			if address := parseEndpoint(replica, ownHost); address != "" {
				s.replicas = append(s.replicas, address)
			}
		}
		if s.primary != "" {
			spans = append(spans, s)
		}
	}
	return spans, nil
}

// parseEndpoint reads [host, port, id, other names], and returns "" for a node
// that has no address.
func parseEndpoint(reply any, ownHost string) string {
	parts, _ := reply.([]any)
	if len(parts) < 2 {
		return ""
	}
	host, _ := parts[0].(string)
	if host == unknownHost {
		host = ""
		if len(parts) > 3 {
			host = field(parts[3], "ip")
		}
	}
	if host == "" {
		host = ownHost
	}
	number, _ := parts[1].(int64)
	if port := strconv.FormatInt(number, 10); validPort(port) {
		return net.JoinHostPort(host, port)
	}
	return ""
}
