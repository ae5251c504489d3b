package load

import (
	"bytes"
	"errors"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// What PTTL gives for a key that is not there, and for one that never expires.
const missingTTL, endlessTTL = -2 * time.Millisecond, -time.Millisecond

var errUnproven = errors.New("it is not known whether this client may use it; allow its user PTTL or EXISTS")

// probe asks, as a client, whether Redis has a key.
type probe struct {
	key dbkey.Key
	ttl time.Duration // as PTTL gives it
	// denied is why the client is not known to be allowed the key. With it, ttl is
	// the sidecar's own finding, or missingTTL if it has none.
	denied error
}

// probeAll fills in probes of one database. Those of a single key share a round
// trip with other clients', so that a hot counter's checks are merged as it is.
func (l *Loader) probeAll(client script.Transactor, probes []*probe) {
	if id := (queueID{client, probes[0].key}); len(probes) == 1 {
		<-l.probes.Add(id, probes[0])
	} else {
		l.ask(client, probes)
	}
}

func (l *Loader) runProbes(id queueID, probes []*probe) {
	l.ask(id.runner, probes[:1])
	for _, p := range probes[1:] {
		*p = *probes[0]
	}
}

func (l *Loader) ask(client script.Runner, probes []*probe) {
	for _, p := range probes {
		p.ttl = missingTTL
	}
	askTTLs(client, probes, func(p *probe, err error) { p.denied = err })
	var refused []*probe
	for _, p := range probes {
		if script.Forbidden(p.denied) {
			refused = append(refused, p)
		}
	}
	if len(refused) == 0 {
		return
	}
	askTTLs(l.cfg.Own(refused[0].key.DB), refused, func(*probe, error) {})
	for _, p := range refused {
		if p.ttl != endlessTTL && p.ttl < expiryMargin {
			p.denied = askPermission(client, p.key.Name)
		}
	}
}

func askTTLs(r script.Runner, probes []*probe, answered func(*probe, error)) {
	commands := make([][]string, len(probes))
	for i, p := range probes {
		commands[i] = []string{"PTTL", p.key.Name}
	}
	replies, err := r.Do(commands...)
	for i, p := range probes {
		if err != nil {
			answered(p, err)
			continue
		}
		if ms, ok := resp.Integer(replies[i]); ok {
			p.ttl = time.Duration(min(ms, int64(time.Hour/time.Millisecond))) * time.Millisecond
		}
		answered(p, script.RefusalIn(replies[i]))
	}
}

// askPermission is for a user who may not run PTTL on a key. It tries the other
// reads that an application's user is likely to have, cheapest first.
func askPermission(client script.Runner, key string) error {
	for _, read := range [][]string{
		{"EXISTS", key}, {"TYPE", key}, {"HGET", key, ""}, {"HMGET", key, ""}, {"GET", key}, {"MGET", key}, {"HGETALL", key},
	} {
		replies, err := client.Do(read)
		if err != nil {
			return err
		}
		switch reply := replies[0]; {
		case !resp.IsError(reply), resp.HasPrefix(reply, "-WRONGTYPE"):
			return nil
		case !resp.HasPrefix(reply, "-NOPERM"):
			return script.RefusalIn(reply)
		case !bytes.Contains(reply, []byte("to run")): // it is the key, and not the command
			return script.RefusalIn(reply)
		}
	}
	return errUnproven
}
