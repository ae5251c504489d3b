package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
)

// countTime is how long INFO waits for the other primaries.
const countTime = time.Second

var (
	addressLine  = regexp.MustCompile(`(?m)^(slave\d+|master_host|master_port|listener\d+):.*\n`)
	replicaCount = regexp.MustCompile(`(?m)^connected_slaves:(\d+)`)
	portLine     = regexp.MustCompile(`(?m)^tcp_port:\d+`)
	nodeCount    = regexp.MustCompile(`(?m)^(cluster_known_nodes|cluster_size):\d+`)
)

// describeSelf answers as the one node of a cluster, so that no client learns an
// address behind the sidecar. A real node is asked first, and decides whether the
// client may know.
func (s *Session) describeSelf(cmd Command) ([]byte, error) {
	digest := sha256.Sum256([]byte(s.Announce))
	id := hex.EncodeToString(digest[:20])
	aboutSelf := len(cmd.Args) == 3 && string(cmd.Args[2]) == id

	reply, err := s.ask(cmd)
	if err != nil || resp.IsError(reply) && (!aboutSelf || !resp.HasPrefix(reply, "-ERR Unknown node")) {
		return reply, err
	}
	host, portText, _ := net.SplitHostPort(s.Announce)
	port, _ := strconv.Atoi(portText)
	const lastSlot = topology.Slots - 1

	w := s.write()
	switch cmd.Spec.Name {
	case "info":
		text := addressLine.ReplaceAll(textOf(reply), nil)
		if count, shown := replicasIn(text); shown {
			text = replicaCount.ReplaceAllLiteral(text, fmt.Appendf(nil, "connected_slaves:%d", s.leastReplicas(count)))
		}
		w.verbatim(portLine.ReplaceAllLiteral(text, []byte("tcp_port:"+portText)))
	case "cluster|info":
		w.verbatim(nodeCount.ReplaceAll(textOf(reply), []byte("$1:1")))
	case "cluster|nodes":
		w.verbatim(fmt.Appendf(nil, "%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n", id, host, port, lastSlot))
	case "cluster|myid", "cluster|myshardid":
		w.text(id)
	case "role":
		w.array(3).text("master").number(0).array(0)
	case "cluster|slots":
		w.array(1).array(3).number(0).number(lastSlot).array(3).text(host).number(port).text(id)
	case "cluster|shards":
		w.array(1).pairs(2).text("slots").array(2).number(0).number(lastSlot).text("nodes").array(1).pairs(7).
			text("id").text(id).text("port").number(port).text("ip").text(host).text("endpoint").text(host).
			text("role").text("master").text("replication-offset").number(0).text("health").text("online")
	default: // its replicas and links
		w.array(0)
	}
	return w.reply, nil
}

// leastReplicas returns how many replicas every primary has, which is what WAIT can
// count wherever the client writes. Redisson reads it to decide whether to wait at all.
// A primary that does not say in time is left out, as no write succeeds there.
func (s *Session) leastReplicas(atHome int) int {
	var calls []*backend.Call
	for _, node := range s.primaries() {
		if node != s.Conn.Home() {
			calls = append(calls, s.Conn.CallAt(node, resp.AppendCommand(nil, "INFO", "replication")))
		}
	}
	_ = s.Conn.Do(countTime, calls...) // one without a reply shows no count
	least := atHome
	for _, call := range calls {
		if count, shown := replicasIn(call.Reply); shown {
			least = min(least, count)
		}
	}
	return least
}

func replicasIn(info []byte) (count int, shown bool) {
	match := replicaCount.FindSubmatch(info)
	if match == nil {
		return 0, false
	}
	count, err := strconv.Atoi(string(match[1]))
	return count, err == nil
}

// textOf returns what a bulk or verbatim string holds.
func textOf(reply []byte) []byte {
	_, text, _ := bytes.Cut(bytes.TrimSuffix(reply, []byte("\r\n")), []byte("\r\n"))
	if reply[0] == '=' {
		return bytes.TrimPrefix(text, []byte("txt:"))
	}
	return text
}

// writer makes a reply value by value, in the client's protocol.
type writer struct {
	reply []byte
	resp3 bool
}

func (s *Session) write() *writer { return &writer{resp3: s.State.Scope.RESP3} }

func (w *writer) array(n int) *writer {
	w.reply = redcon.AppendArray(w.reply, n)
	return w
}

func (w *writer) pairs(n int) *writer {
	if !w.resp3 {
		return w.array(2 * n)
	}
	w.reply = fmt.Appendf(w.reply, "%%%d\r\n", n)
	return w
}

func (w *writer) text(text string) *writer {
	w.reply = redcon.AppendBulkString(w.reply, text)
	return w
}

func (w *writer) verbatim(text []byte) {
	if w.resp3 {
		w.reply = fmt.Appendf(w.reply, "=%d\r\ntxt:%s\r\n", len("txt:")+len(text), text)
	} else {
		w.reply = redcon.AppendBulk(w.reply, text)
	}
}

func (w *writer) number(n int) *writer {
	w.reply = redcon.AppendInt(w.reply, int64(n))
	return w
}
