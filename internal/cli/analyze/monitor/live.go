package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
)

// longestAnswer bounds Redis's reply to AUTH or MONITOR.
const longestAnswer = 1 << 10

// ErrBehind ends a Stream that is read too slowly. Redis holds all that is unread in its memory, by default with no limit.
var ErrBehind = errors.New("it fell behind, and Redis would have had to hold the unread lines in memory")

// Stream is a connection to one primary.
type Stream struct {
	Address string
	conn    net.Conn
	*Reader

	maxLag    time.Duration
	leastSkew time.Duration // between our clock and a line's, which is that of a line that did not wait
}

// Connect dials every primary, and sends nothing to them but the questions that find them.
// The caller closes the Streams.
func Connect(ctx context.Context, cfg topology.Config) (streams []*Stream, cluster bool, err error) {
	// The topology stops before MONITOR starts, or its questions would be in the output.
	ctx, cancel := context.WithCancel(ctx)
	nodes := topology.New(cfg)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() { nodes.Run(ctx) })

	patience, stop := context.WithTimeout(ctx, 2*cfg.Options.ConnectTimeout)
	defer stop()
	m, err := nodes.Await(patience)
	if err != nil {
		return nil, false, err
	}
	if len(m.Shards) == 0 {
		return nil, false, errors.New("no node of the cluster serves a slot")
	}
	for _, shard := range m.Shards {
		conn, err := shard.Primary.DialNet(ctx)
		if err != nil {
			Close(streams)
			return nil, false, err
		}
		streams = append(streams, &Stream{Address: shard.Primary.Address, conn: conn, Reader: NewReader(conn), leastSkew: math.MaxInt64})
	}
	return streams, m.Cluster, nil
}

// Close ends MONITOR on each Stream. Any goroutine may call it, and again.
func Close(streams []*Stream) {
	for _, s := range streams {
		s.conn.Close()
	}
}

// Start logs in, if there are credentials, and sends MONITOR. Next fails once a line has waited for maxLag.
func (s *Stream) Start(user, password string, timeout, maxLag time.Duration) error {
	s.maxLag = maxLag
	s.conn.SetDeadline(time.Now().Add(timeout))
	defer s.conn.SetDeadline(time.Time{})
	if user != "" || password != "" {
		if err := s.ask("AUTH", cmp.Or(user, "default"), password); err != nil {
			return err
		}
	}
	return s.ask("MONITOR")
}

// ask reads the answer byte by byte, so that it takes nothing from the Reader.
func (s *Stream) ask(args ...string) error {
	_, err := s.conn.Write(resp.AppendCommand(nil, args...))
	var answer []byte
	for c := make([]byte, 1); err == nil && c[0] != '\n' && len(answer) < longestAnswer; answer = append(answer, c[0]) {
		_, err = io.ReadFull(s.conn, c)
	}
	switch text := strings.TrimSpace(string(answer)); {
	case err != nil:
		return fmt.Errorf("%s does not answer %s: %w", s.Address, args[0], err)
	case strings.HasPrefix(text, "-ERR unknown command"): // the rest repeats the arguments
		return fmt.Errorf("%s has no %s command; it may be renamed or turned off", s.Address, args[0])
	case text != "+OK":
		return fmt.Errorf("%s refuses %s: %+q", s.Address, args[0], strings.TrimPrefix(text, "-"))
	}
	return nil
}

// Next is Reader.Next, and can also return ErrBehind.
func (s *Stream) Next() (*Line, error) {
	line, err := s.Reader.Next()
	if err != nil {
		return nil, err
	}
	skew := clock.Now() - line.At
	if s.leastSkew = min(s.leastSkew, skew); skew-s.leastSkew > s.maxLag {
		return nil, ErrBehind
	}
	return line, nil
}
