package promises

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// aofPlayer stands before a Redis of any version, and plays its WAITAOF. As Redis
// does, it counts the local file if that has the last write of the connection that
// asks. So it counts it for a connection that has written nothing.
type aofPlayer struct {
	addr string

	mu       sync.Mutex
	writes   int // that Redis has acknowledged, on all connections
	synced   int // how many of them the file has
	isFrozen bool
}

// waitMark is what Redis echoes in the place of a reply to WAITAOF, also inside that of EXEC.
const waitMark = "played WAITAOF"

func playAOF(t *testing.T, redis *redistest.Server) *aofPlayer {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Must(t, err)
	p := &aofPlayer{addr: listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			socket, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			server, err := redistest.TryDial(t, redis.Addr, nil)
			if err != nil {
				socket.Close()
				continue
			}
			client, writes := redistest.Accepted(t, socket), make(chan bool, 1024)
			client.Timeout, server.Timeout = time.Hour, time.Hour // the sidecar's stop ends them
			running.Go(func() { passCommands(client, server, writes) })
			running.Go(func() { p.passReplies(server, client, writes) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return p
}

// passCommands says of each command whether it is a write that reaches the file. PUBLISH is none.
func passCommands(client, server *redistest.Conn, writes chan<- bool) {
	defer server.Close()
	for {
		command, err := client.TryRead()
		if err != nil {
			return
		}
		name := strings.ToUpper(redistest.Bulks(command)[0])
		if name == "WAITAOF" {
			command = redistest.Encode("ECHO", waitMark)
		}
		writes <- slices.Contains([]string{"SET", "INCR", "INCRBY"}, name)
		_ = server.TrySendRaw(command) // if this fails, so does the other direction
	}
}

func (p *aofPlayer) passReplies(server, client *redistest.Conn, writes <-chan bool) {
	defer client.Close()
	lastWrite := 0
	for {
		reply, err := server.TryRead()
		if err != nil {
			return
		}
		answersWrite := reply[0] != '>' && len(writes) > 0 && <-writes
		p.mu.Lock()
		if answersWrite && reply[0] != '-' {
			p.writes++
			lastWrite = p.writes
		}
		count := fileCounted
		if p.isFrozen && lastWrite > p.synced {
			count = fileNotCounted
		}
		p.mu.Unlock()
		_ = client.TrySendRaw(strings.ReplaceAll(reply, rig.Bulk(waitMark), count))
	}
}

// freeze keeps later writes from reaching the file.
func (p *aofPlayer) freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isFrozen, p.synced = true, p.writes
}

// The replies to WAITAOF where there is no replica.
const (
	fileCounted    = "*2\r\n:1\r\n:0\r\n"
	fileNotCounted = "*2\r\n:0\r\n:0\r\n"
)

func TestWaitAOFCountsOnlyFilesThatHaveTheWrite(t *testing.T) {
	t.Parallel()
	const wait = "WAITAOF 1 0 20"
	redis := redistest.Start(t)
	redis.Must(redistest.Words("ACL SETUSER narrow on >secret ~app:* +@all -publish")...)
	file := playAOF(t, redis)
	r := sidecarOn(t, file.addr, rig.EasilyHot("--keepalive", "0")...) // the player reads no inline command
	waitedBefore := r.writeOnLane()
	waitedBefore.Expect(wait, fileCounted)

	file.freeze()
	r.writeOnLane().Expect(wait, fileNotCounted)
	waitedBefore.Expect(wait, fileCounted, "INCR app:n", ":", wait, fileNotCounted)
	// The fence that serves WAIT does not reach the file.
	r.writeOnLane().Expect("WAIT 0 0", rig.Integer(0), wait, fileNotCounted)
	r.writeOnLane().ExpectPipeline("INCR app:n", ":", wait, fileNotCounted)
	r.writeOnLane().Expect("MULTI", rig.OK, wait, rig.Queued, "EXEC", rig.Array(fileNotCounted))
	r.writeOnLane("AUTH narrow secret").Expect(wait, cannotWait)
}
