package cluster

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// A batch's replies are held whole, so its length follows their size.
	firstBatch = 16
	maxBatch   = 1024
	largeBatch = 512 << 10 // bytes of replies

	replyOK = "+OK\r\n"
)

// errQuit ends a Session in good order.
var errQuit = errors.New("quit")

// Session is a client's own connection to a whole cluster: commands are written
// to it and replies read from it, as with a connection to one Redis. It opens a
// real connection to each node when that is first needed.
//
// One goroutine may write while one other reads. Anyone may close.
type Session struct {
	env      *Env
	announce string // the address that the client is told this node has
	in       *inbox
	out      *io.PipeWriter
	replies  *io.PipeReader
	closed   context.Context
	close    context.CancelFunc
	parted   context.Context // no more commands will come
	part     context.CancelFunc
	running  sync.WaitGroup
	pulse    pulse
	hearing  sync.Mutex // held while a subscriber's frame is judged and passed on

	// The goroutine of Run only.
	router   *Router
	writes   *Writes
	keys     []command.Key
	batch    int
	unsent   []byte
	scope    upstream.Scope
	settings upstream.Settings
	setup    map[string][]string // what else a new link needs, by command name
	txn      transaction
	// blocking is not nil during a blocking command. It has the links that the
	// command went to, each with the stop of its wait for the client to leave.
	blocking map[*link]func() bool

	mu         sync.Mutex
	links      map[linkID]*link
	home       *link
	tracking   bool
	monitoring bool
	holding    bool   // pushes wait, because replies that came before them do
	held       []byte // those pushes
	subs       subscriptions
}

// OpenSession connects to one node, so that a client learns at once if none
// answers. Run must follow. writes is shared with the client's other Router.
func OpenSession(ctx context.Context, env *Env, writes *Writes, announce string) (*Session, error) {
	s := &Session{
		env: env, announce: announce, in: newInbox(env.MaxHeld), writes: writes, batch: firstBatch,
		setup: make(map[string][]string), links: make(map[linkID]*link),
	}
	s.replies, s.out = io.Pipe()
	s.closed, s.close = context.WithCancel(ctx)
	s.parted, s.part = context.WithCancel(s.closed)
	s.router = NewRouter(env, s.commandLink, writes)
	s.router.home = s.homeNode
	home, err := s.openHome()
	if err != nil {
		s.close()
		return nil, err
	}
	s.pulse.every = home.node.KeepAlive
	return s, nil
}

// Write takes commands, and does not wait.
func (s *Session) Write(p []byte) (int, error) {
	n, err := s.in.Write(p)
	if errors.Is(err, errTooMuchInput) {
		s.Close()
	}
	return n, err
}

// Read waits for replies.
func (s *Session) Read(p []byte) (int, error) { return s.replies.Read(p) }

// CloseWrite has the commands written so far answered, up to one that blocks.
func (s *Session) CloseWrite() error {
	s.in.close(false)
	s.part()
	return nil
}

// Close makes Run return soon, and never waits.
func (s *Session) Close() error {
	s.in.close(true)
	s.close()
	return s.out.Close()
}

// hangUp ends the Session as Redis would end a connection: after the replies to
// the commands under way.
func (s *Session) hangUp() {
	s.in.close(true)
	s.part()
}

// Run serves the Session until it ends, and returns when its connections have.
func (s *Session) Run() {
	defer s.running.Wait()
	defer s.Close()
	commands := resp.NewCommandReader(s.in, resp.Limits{MaxArgs: math.MaxInt, MaxBulk: s.env.MaxHeld, MaxInline: 1})
	commands.HoldWhole(s.env.MaxHeld)
	for commands.Fill() == nil {
		err := s.serve(commands)
		if s.emit(); err != nil {
			return
		}
	}
}

// serve carries out the commands that have arrived.
func (s *Session) serve(commands *resp.CommandReader) error {
	for idle := true; ; idle = false {
		raw, err := commands.Next()
		switch {
		case raw == nil && idle && err == nil:
			s.keepAlive()
			return nil
		case raw == nil:
			return errors.Join(s.flush(), err)
		case raw.Partial:
			return errTooMuchInput
		case idle:
			s.setWorking(true)
			defer s.setWorking(false)
		}
		cmd := Command{Command: raw, Spec: command.Lookup(raw.Args)}
		s.keys, _ = cmd.Spec.AppendKeys(s.keys[:0], raw.Args, raw.Argc)
		cmd.Keys = s.keys
		err = s.dispatch(cmd)
		if clear(s.keys); err != nil {
			return err
		}
	}
}

func (s *Session) dispatch(cmd Command) error {
	if cmd.Spec.Name == "post" || cmd.Spec.Name == "host:" {
		// Redis hangs up on an HTTP request, so that its body is not run. The other
		// nodes would not know.
		return errors.Join(s.flush(), errQuit)
	}
	if s.txn.open && s.txn.answered == 0 && !s.txn.takesAsItIs(cmd) {
		if err := s.sendQueued(); err != nil { // Redis may yet refuse the MULTI
			return err
		}
	}
	if s.txn.open && cmd.Spec.Effect != command.Reset && cmd.Spec.Effect != command.Quit {
		return s.queue(cmd)
	}
	if cmd.Spec.Name == "ping" {
		if err := s.catchUp(); err != nil {
			return err
		}
	}
	special := handlerOf(cmd.Spec)
	if s.restricted(cmd) {
		special = (*Session).answerSubscriber
	}
	if special == nil {
		if s.router.Add(cmd); s.router.Len() < s.batch {
			return nil
		}
		s.batch = min(2*s.batch, maxBatch)
		return s.flush()
	}
	if err := s.flush(); err != nil {
		return err
	}
	return special(s, cmd)
}

// flush carries out the commands that were put off to make a batch.
func (s *Session) flush() error {
	if s.txn.open {
		return s.sendQueued()
	}
	if s.router.Len() == 0 {
		return nil
	}
	s.holdPushes()
	err := s.router.Run(clock.Now(), s.say)
	if len(s.unsent) > largeBatch {
		s.batch = 1
	}
	s.emit()
	return err
}

// run carries out the Router's batch, and returns copies of the replies.
func (s *Session) run() (replies [][]byte, err error) {
	err = s.router.Run(clock.Now(), func(reply []byte) { replies = append(replies, append([]byte(nil), reply...)) })
	return replies, err
}

// ask runs one command where its keys are, or at home.
func (s *Session) ask(cmd Command) ([]byte, error) {
	s.router.Add(cmd)
	replies, err := s.run()
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

func (s *Session) say(reply []byte) { s.unsent = append(s.unsent, reply...) }

func (s *Session) sayError(text string) error {
	s.unsent = redcon.AppendError(s.unsent, text)
	return nil
}

// holdPushes keeps an invalidation behind the reply that it is about, until emit.
func (s *Session) holdPushes() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = true
}

// emit waits for the reader to take what has been said, and the pushes behind it.
func (s *Session) emit() {
	for {
		if len(s.unsent) > 0 {
			_, _ = s.out.Write(s.unsent) // it fails once closed, which Run then finds
		}
		s.mu.Lock()
		s.unsent = append(trimmed(s.unsent), s.held...)
		s.held, s.holding = nil, len(s.held) > 0
		s.mu.Unlock()
		if len(s.unsent) == 0 {
			return
		}
	}
}

// push passes on a whole frame that a node sent unasked. It waits for the reader,
// so a client that does not read leaves its messages in Redis.
func (s *Session) push(frame []byte) {
	s.mu.Lock()
	holding := s.holding
	if holding {
		s.held = append(s.held, frame...)
	}
	tooMany := len(s.held) > s.env.MaxHeld
	s.mu.Unlock()
	if tooMany {
		s.Close()
	} else if !holding {
		_, _ = s.out.Write(frame)
	}
}
