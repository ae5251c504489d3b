package topology

import (
	"context"
	"errors"
)

// Exists reports whether a key is in database 0. It is for a single question that is
// not worth a lane. A key that the sidecar may not ask about does not exist.
// With others, which must be on its slot, it reports whether any of them exists.
func (t *Topology) Exists(ctx context.Context, key string, others ...string) (bool, error) {
	m, err := t.Await(ctx)
	if err != nil {
		return false, err
	}
	shard := m.Shard(Slot([]byte(key)))
	if shard == nil {
		return false, errors.New("no node serves its slot")
	}
	ctx, cancel := t.bound(ctx)
	defer cancel()
	exists := []any{"EXISTS", key}
	for _, other := range others {
		exists = append(exists, other)
	}
	replies, err := t.askNode(ctx, shard.Primary.Address, exists)
	if refusedForGood(err) {
		return false, nil
	}
	return err == nil && replies[0] != int64(0), err
}
