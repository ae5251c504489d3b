// Package login finds out whether Redis refuses a read without a login, since the admin
// port must then ask for a token. Any goroutine may call anything.
package login

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"sync"
	"time"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// Answer is what Redis says to a read from someone with no password and no certificate.
type Answer uint8

// The answers.
const (
	NoAnswer   Answer = iota
	OpenInPart        // some primaries allow it, and the others are silent
	OpenToAll         // every primary allows it
	Needed            // some primary refuses it
)

// strangersKey is outside heatsink:*, which a user with few rights may have been given.
const strangersKey = "heatsink-access-check"

// IsNeeded reports whether Redis is known to refuse a read without a login.
func IsNeeded(ctx context.Context, nodes *topology.Topology, timeout time.Duration) bool {
	return Ask(ctx, nodes, timeout) == Needed
}

// Ask asks every primary at once.
func Ask(ctx context.Context, nodes *topology.Topology, timeout time.Duration) Answer {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	m, err := nodes.Await(ctx)
	if err != nil {
		if errors.Is(err, topology.ErrUnreadable) || strings.Contains(err.Error(), "NOAUTH") { // it will not even name its nodes
			return Needed
		}
		return NoAnswer
	}
	answers := make(chan Answer, len(m.Shards))
	for _, shard := range m.Shards {
		asking.Go(func() { answers <- askAsStranger(ctx, shard.Primary) })
	}
	open := 0
	for range m.Shards {
		switch <-answers {
		case Needed:
			return Needed
		case OpenToAll:
			open++
		}
	}
	switch open {
	case 0:
		return NoAnswer
	case len(m.Shards):
		return OpenToAll
	}
	return OpenInPart
}

// askAsStranger needs a new connection each time, since an open one stays logged in
// when a password is set.
func askAsStranger(ctx context.Context, node *upstream.Node) Answer {
	if node.Down() != nil {
		return NoAnswer
	}
	options, certificateWanted := node.Options, false
	if node.TLS != nil {
		options.TLS = func() *tls.Config {
			config := node.TLS().Clone()
			config.ClientSessionCache = nil // a resumed session would stand for the sidecar's certificate
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				certificateWanted = true
				return new(tls.Certificate), nil
			}
			return config
		}
	}
	reply, err := queueRead(ctx, upstream.NewNode(node.Network, node.Address, options, nil))
	switch {
	case err != nil && certificateWanted && ctx.Err() == nil: // Redis has hung up for the lack of one
		return Needed
	case err != nil, resp.HasPrefix(reply, "-ERR"):
		return NoAnswer
	case resp.HasPrefix(reply, "-NOAUTH"), resp.HasPrefix(reply, "-NOPERM"):
		return Needed
	}
	return OpenToAll // errors such as MOVED and LOADING come after the check of rights
}

// queueRead returns the reply to a GET in a transaction that never runs. Redis checks
// the rights as it queues the command, and counts neither a read nor a miss.
func queueRead(ctx context.Context, node *upstream.Node) (reply []byte, err error) {
	conn, err := node.DialNet(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(resp.AppendCommand(resp.AppendCommand(nil, "MULTI"), "GET", strangersKey)); err != nil {
		return nil, err
	}
	replies := resp.NewReplyReader(conn)
	if reply, err = replies.Read(); err != nil || resp.HasPrefix(reply, "-NOAUTH") {
		return reply, err
	}
	return replies.Read()
}
