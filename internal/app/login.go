package app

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

// loginAnswer is what Redis says to a read from someone with no password and no certificate.
type loginAnswer uint8

const (
	noAnswer    loginAnswer = iota
	openInPart              // some primaries allow it, and the others are silent
	openToAll               // every primary allows it
	loginNeeded             // some primary refuses it
)

// strangersKey is outside heatsink:*, which a user with few rights may have been given.
const strangersKey = "heatsink-access-check"

// NeedsLogin reports whether Redis is known to refuse a read without a login.
func NeedsLogin(ctx context.Context, nodes *topology.Topology, timeout time.Duration) bool {
	return askAboutLogin(ctx, nodes, timeout) == loginNeeded
}

// askAboutLogin asks every primary at once.
func askAboutLogin(ctx context.Context, nodes *topology.Topology, timeout time.Duration) loginAnswer {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	m, err := nodes.Await(ctx)
	if err != nil {
		if errors.Is(err, topology.ErrUnreadable) || strings.Contains(err.Error(), "NOAUTH") { // it will not even name its nodes
			return loginNeeded
		}
		return noAnswer
	}
	answers := make(chan loginAnswer, len(m.Shards))
	for _, shard := range m.Shards {
		asking.Go(func() { answers <- askAsStranger(ctx, shard.Primary) })
	}
	open := 0
	for range m.Shards {
		switch <-answers {
		case loginNeeded:
			return loginNeeded
		case openToAll:
			open++
		}
	}
	switch open {
	case 0:
		return noAnswer
	case len(m.Shards):
		return openToAll
	}
	return openInPart
}

// askAsStranger needs a new connection each time, since an open one stays logged in
// when a password is set.
func askAsStranger(ctx context.Context, node *upstream.Node) loginAnswer {
	if node.Down() != nil {
		return noAnswer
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
		return loginNeeded
	case err != nil, resp.HasPrefix(reply, "-ERR"):
		return noAnswer
	case resp.HasPrefix(reply, "-NOAUTH"), resp.HasPrefix(reply, "-NOPERM"):
		return loginNeeded
	}
	return openToAll // errors such as MOVED and LOADING come after the check of rights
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
