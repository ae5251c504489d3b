package answers

import (
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	outsider = "redis"
	mark     = "end-of-step"
	// These stand in a transcript where a reply was wanted.
	closed  = "<closed>"
	silence = "<silence>"
)

// player plays one scenario on one server or cluster.
type player struct {
	t       *testing.T
	server  *redistest.Server
	nodes   nodes        // in place of server, on a cluster
	sidecar *rig.Sidecar // nil when playing straight to Redis
	addr    string       // where clients connect
	joins   bool         // a new client waits for its lane

	reference []string // Redis's transcript, when playing through a sidecar
	heard     []string // an entry for each step
	clients   map[string]*redistest.Conn
	ids       map[string]string
}

// play returns the transcript. It stops at the first departure from the reference.
func (p *player) play(s scenario) []string {
	p.clients, p.ids = map[string]*redistest.Conn{}, map[string]string{}
	audit := p.auditor()
	for _, st := range s.steps {
		p.record(st.line, p.take(st))
	}
	for _, name := range slices.Sorted(maps.Keys(p.clients)) {
		p.record("what else "+name+" gets", finish(p.clients[name]))
	}
	p.record("the data that is left", audit())
	return p.heard
}

// auditor returns a function that sums up the data.
func (p *player) auditor() func() string {
	if p.nodes != nil {
		return p.nodes.digest
	}
	conn := redistest.Dial(p.t, p.server.Addr)
	if p.server.Password != "" {
		conn.Do("AUTH", p.server.Password)
	}
	return func() string {
		digest, _ := conn.TryDo("DEBUG", "DIGEST") // a scenario may have killed this client
		return digest
	}
}

func (p *player) record(what, got string) {
	if p.sidecar == nil && strings.HasSuffix(got, silence) {
		p.t.Fatalf("%s\nwaits for more than Redis sends: %.400q", what, got)
	}
	if p.sidecar != nil && got != p.wanted() {
		p.t.Fatalf("%s\n%s", what, difference(p.wanted(), got))
	}
	p.heard = append(p.heard, got)
}

func (p *player) wanted() string { return p.reference[len(p.heard)] }

func (p *player) client(name string) *redistest.Conn {
	if conn, ok := p.clients[name]; ok {
		return conn
	}
	addr := p.addr
	if name == outsider {
		addr = p.server.Addr
	}
	conn := redistest.Dial(p.t, addr)
	conn.Timeout *= 3 // for the longest pipelines, under the race detector
	if p.joins && name != outsider && conn.Do("PING") == "+PONG\r\n" {
		p.sidecar.JoinLane(conn)
	}
	p.clients[name] = conn
	return conn
}

// take does one step, and returns what its client received.
func (p *player) take(st step) string {
	for name, id := range p.ids {
		st.text = strings.ReplaceAll(st.text, "{"+name+"}", id)
	}
	commands, err := parseCommands(st.text)
	if err != nil {
		p.t.Fatal(err)
	}
	if p.nodes != nil && st.who == outsider {
		return p.nodes.take(p.t, st, commands)
	}
	conn := p.client(st.who)
	switch st.verb {
	case "close":
		conn.Close()
		delete(p.clients, st.who)
	case "id":
		p.ids[st.who] = strings.Trim(conn.Do("CLIENT", "ID"), ":\r\n")
	case "share":
		if p.sidecar != nil {
			p.sidecar.JoinLane(conn)
		}
	case "heat":
		if p.sidecar != nil {
			return p.sidecar.Heat(conn, commands[0]...)
		}
		return conn.Do(commands[0]...)
	case "soon":
		if p.sidecar != nil {
			redistest.Eventually(p.t, st.line, func() bool { return conn.Do(commands[0]...) == p.wanted() })
		}
		return conn.Do(commands[0]...)
	case "await":
		redistest.Eventually(p.t, st.line, func() bool { return strings.Contains(conn.Do(commands[0]...), commands[1][0]) })
	case "find":
		replies := read(conn, math.MaxInt, commands[0][0])
		return replies[len(replies)-1]
	default:
		return p.exchange(conn, st, commands)
	}
	return ""
}

// exchange does the steps that write and then read.
func (p *player) exchange(conn *redistest.Conn, st step, commands [][]string) string {
	data, count, stopAt := encodeAll(commands), len(commands), ""
	switch st.verb {
	case "", "drip", "last":
	case "raw", "half":
		data = strings.Join(slices.Concat(commands...), "")
	default:
		times := p.number(strings.TrimPrefix(st.verb, "x"))
		data, count = strings.Repeat(data, times), count*times
	}
	switch st.until {
	case "":
	case "mark":
		data, count, stopAt = data+redistest.Encode("PING", mark), math.MaxInt, mark
	case "closed":
		count = math.MaxInt
	default:
		count = p.number(st.until)
	}

	// A write fails if the server has hung up, and then so does the read.
	if st.verb == "drip" {
		for i := range len(data) {
			_ = conn.TrySendRaw(data[i : i+1])
		}
	} else if err := conn.TrySendRaw(data); errors.Is(err, os.ErrDeadlineExceeded) {
		return silence
	}
	if st.verb == "last" || st.verb == "half" {
		delete(p.clients, st.who)
		return finish(conn)
	}
	replies := read(conn, count, stopAt)
	heard := strings.Join(replies, "")
	if strings.HasSuffix(heard, closed) {
		delete(p.clients, st.who)
	}
	return heard
}

func (p *player) number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		p.t.Fatal(err)
	}
	return n
}

// finish closes the sending half, and returns all that still comes.
func finish(conn *redistest.Conn) string {
	conn.CloseWrite()
	return strings.Join(read(conn, math.MaxInt, ""), "")
}

// read returns count replies, or fewer if one holds stopAt or none comes.
func read(conn *redistest.Conn, count int, stopAt string) []string {
	var replies []string
	for range count {
		reply, err := conn.TryRead()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return append(replies, reply+silence)
		case err != nil:
			return append(replies, reply+closed)
		}
		replies = append(replies, normalize(reply))
		if stopAt != "" && strings.Contains(reply, stopAt) {
			break
		}
	}
	return replies
}
