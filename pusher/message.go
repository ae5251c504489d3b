package pusher

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"heatsink/internal/clock"
	"heatsink/internal/control/held"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
)

const (
	inboxSize      = 256
	maxMessageKeys = 128
	// maxMessage holds maxMessageKeys of the longest names. A longer message is malformed.
	maxMessage = 256 << 10
	// retryPause is the wait after the fleet's Redis has failed.
	retryPause = 500 * time.Millisecond
)

// message is what common.lua publishes, or publishMode, which has no number to give it.
type message struct {
	Version int    `json:"v"`
	Epoch   string `json:"epoch,omitempty"`
	Seq     int64  `json:"seq,omitempty"`
	Body    body   `json:"body"`
}

// body says one of four things. A setting is only named: it is read from the store.
type body struct {
	Hot     []keyJSON  `json:"hot,omitempty"`
	Evict   []keyJSON  `json:"evict,omitempty"`
	Setting items.Kind `json:"setting,omitempty"`
	Mode    *items.Set `json:"mode,omitempty"` // that could not be stored
}

type keyJSON struct {
	Name []byte `json:"key"`
	DB   int    `json:"db"`
	TTL  int64  `json:"ttl_ms,omitempty"`
}

func (b body) encode() string {
	text, _ := json.Marshal(b) // has nothing that can fail
	return string(text)
}

// news is a message that has been checked.
type news struct {
	position
	hot     []Hot
	evict   []dbkey.Key
	setting items.Kind
	mode    *items.Set
}

func parseMessage(text string) (news, bool) {
	var m message
	if json.Unmarshal([]byte(text), &m) != nil || m.Version != version {
		return news{}, false
	}
	if mode := m.Body.Mode; mode != nil {
		return news{mode: mode}, mode.Kind() == items.Mode
	}
	if m.Epoch == "" || m.Seq < 1 {
		return news{}, false
	}
	n := news{position: position{m.Epoch, m.Seq}, setting: m.Body.Setting}
	for _, k := range m.Body.Hot {
		hot, ok := newHot(dbkey.Key{DB: k.DB, Name: string(k.Name)}, k.TTL)
		if !ok {
			return news{}, false
		}
		n.hot = append(n.hot, hot)
	}
	for _, k := range m.Body.Evict {
		n.evict = append(n.evict, dbkey.Key{DB: k.DB, Name: string(k.Name)})
	}
	return n, true
}

// listen fills the inbox until ctx ends. It begins once the mode is known, since a new
// sidecar takes a listener for one that can put the mode back.
func (p *Pusher) listen(ctx context.Context) {
	select {
	case <-p.modeKnown:
	case <-ctx.Done():
		return
	}
	subscribed := func() {
		p.note(ctx, listening, nil)
		p.nudge() // to learn what was said before
	}
	receive := func(text string) {
		if len(text) > maxMessage {
			p.store.malformed.Add(1)
			return
		}
		select {
		case p.inbox <- text:
		default:
			p.nudge()
		}
	}
	retry := backoff.ExponentialBackOff{InitialInterval: retryPause, Multiplier: 2, RandomizationFactor: 0.1}
	for {
		started := time.Now()
		p.note(ctx, listening, p.store.client.Listen(ctx, p.store.state.name, p.store.channel, subscribed, receive))
		if time.Since(started) > time.Minute {
			retry.Reset()
		}
		if retry.MaxInterval = 4 * p.pace().Beat; !clock.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
}

func (p *Pusher) nudge() { clock.Wake(p.nudged) }

// publishMode tells the fleet of a mode that was chosen here and is not stored yet.
// A Redis that refuses writes still passes messages on, and the mode is the
// emergency switch. Until the mode has been read, its revision is not on Redis's clock.
func (p *Pusher) publishMode(ctx context.Context) {
	if mode, unshared := p.cfg.Items.UnsharedMode(); unshared && p.cfg.Items.HasRead(items.Mode) {
		text, _ := json.Marshal(message{Version: version, Body: body{Mode: &mode}})              // has nothing that can fail
		_, _ = p.store.client.Runner(ctx).Do([]string{"PUBLISH", p.store.channel, string(text)}) // the next beat does it again
	}
}

// Evict has every sidecar end the cached replies of keys. It returns items.ErrUnshared
// if the fleet may not have been told, and does not try again.
func (p *Pusher) Evict(ctx context.Context, keys []dbkey.Key) error {
	s := p.store
	// A longer key is never hot.
	keys = slices.DeleteFunc(slices.Clone(keys), func(k dbkey.Key) bool { return !held.Valid(k) })
	for batch := range slices.Chunk(keys, maxMessageKeys) {
		var b body
		for _, key := range batch {
			b.Evict = append(b.Evict, keyJSON{Name: []byte(key.Name), DB: key.DB})
		}
		if _, err := s.do(ctx, newCall(s.evict, []table{s.state}, s.channel, b.encode())); err != nil {
			return fmt.Errorf("%w: %w", items.ErrUnshared, err)
		}
	}
	return nil
}
