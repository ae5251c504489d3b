package cluster

import (
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// noReplyNamesANode needs a cluster with replicas.
func noReplyNamesANode(r *routed) {
	var ports []string
	for _, node := range r.cluster.Servers {
		ports = append(ports, strconv.Itoa(node.Port))
	}
	// A port follows a colon or an equals sign, or is a string of its own.
	address := regexp.MustCompile(`(?m)(port[:=]|\.1:|^:|^)(` + strings.Join(ports, "|") + `)\b|^-(MOVED|ASK) `)
	realID := redistest.Bulks(r.primaries[0].Do("CLUSTER", "MYID"))[0]
	for _, protocol := range []string{"2", "3"} {
		c := r.client("HELLO " + protocol)
		for _, command := range []string{
			"HELLO", "ROLE", "INFO", "INFO everything", "INFO replication", "CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES", "cluster nodes",
			"CLUSTER INFO", "CLUSTER LINKS", "CLUSTER REPLICAS " + realID, "CLUSTER SLAVES " + realID,
			"GET @c", "NOSUCH @c", "OBJECT ENCODING @c", "MEMORY USAGE @c", "XINFO STREAM @c", "DUMP @c", "SPUBLISH @c m", "SUNSUBSCRIBE @c",
			"EVAL `return redis.call('get',ARGV[1])` 0 @c", "EVAL `return redis.pcall('get',ARGV[1])` 1 @b @c",
		} {
			r.send(c, command, "MULTI", command, "EXEC")
			for range 4 {
				if found := address.FindString(c.Read()); found != "" {
					r.T.Errorf("%s in RESP%s gives %q", command, protocol, found)
				}
			}
		}
	}
}

func TestOneNodeIsShown(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"it owns every slot, at the address that was dialled", oneNodeOwnsEverySlot},
		{"the address can be set", announcedAddressIsShown},
		{"questions about a slot go to its node", slotQuestionsGoToItsNode},
		{"READONLY and ASKING change nothing", readOnlyAndAskingChangeNothing},
		{"commands about one node are refused", commandsAboutOneNodeAreRefused},
		{"a client is disconnected past what may be held", heldInputIsBounded},
	})
}

func (r *routed) expectOneNodeAt(addr string) {
	r.T.Helper()
	c := r.client()
	host, port, _ := net.SplitHostPort(addr)
	id := redistest.Bulks(r.do(c, "CLUSTER MYID"))[0]
	r.expect(c, "CLUSTER SLOTS", rig.Array(rig.Array(rig.Integer(0), rig.Integer(16383), rig.Array(rig.Bulk(host), ":"+port+"\r\n", rig.Bulk(id)))))
	r.expect(c, "CLUSTER NODES", rig.Bulk(id+" "+addr+"@0 myself,master - 0 0 1 connected 0-16383\n"))
	r.expect(c, "CLUSTER REPLICAS "+id, redistest.Encode())
	for command, wants := range map[string][]string{
		"CLUSTER INFO": {"cluster_state:ok", "cluster_known_nodes:1\r", "cluster_size:1\r"},
		"INFO":         {"cluster_enabled:1", "role:master", "tcp_port:" + port + "\r"},
	} {
		for _, want := range wants {
			if reply := r.do(c, command); !strings.Contains(reply, want) {
				r.T.Errorf("%s lacks %q", command, want)
			}
		}
	}
	if shards := r.do(c, "CLUSTER SHARDS"); r.atLeast7() && !strings.Contains(shards, rig.Bulk(id)+rig.Bulk("port")+":"+port+"\r\n"+rig.Bulk("ip")+rig.Bulk(host)) {
		r.T.Errorf("CLUSTER SHARDS: %q", shards)
	}
}

func oneNodeOwnsEverySlot(r *routed) { r.expectOneNodeAt(r.Addr) }

func announcedAddressIsShown(r *routed) {
	r.start(r.T, "--cluster-announce=localhost:7000")
	r.expectOneNodeAt("localhost:7000")
}

func slotQuestionsGoToItsNode(r *routed) {
	c, slot := r.client("SET @c 1"), r.cluster.Slot(r.name("@c"))
	r.expect(c, "CLUSTER KEYSLOT @c", rig.Integer(slot))
	r.expect(c, "CLUSTER COUNTKEYSINSLOT "+strconv.Itoa(slot), rig.Integer(1))
	r.expect(c, "CLUSTER GETKEYSINSLOT "+strconv.Itoa(slot)+" 9", redistest.Encode(r.name("@c")))
}

func readOnlyAndAskingChangeNothing(r *routed) {
	c := r.client()
	r.send(c, "READONLY", "INCR @c", "ASKING", "INCR @b", "READWRITE", "SELECT 0", "MGET @b @c")
	c.ExpectNext(rig.OK, rig.Integer(1), rig.OK, rig.Integer(1), rig.OK, rig.OK, redistest.Encode("1", "1"))
}

func commandsAboutOneNodeAreRefused(r *routed) {
	c, port := r.client(), strconv.Itoa(r.primaries[1].Port)
	for _, command := range []string{
		"CLUSTER MEET 127.0.0.1 " + port, "CLUSTER SETSLOT 0 STABLE", "CLUSTER FAILOVER", "CLUSTER RESET", "CLUSTER DELSLOTS 0",
		"FAILOVER", "SHUTDOWN NOSAVE", "REPLICAOF NO ONE", "SLAVEOF NO ONE", "SYNC", "PSYNC ? -1", "SCRIPT DEBUG YES",
	} {
		if got := r.do(c, command); !strings.Contains(got, "send it to that node") {
			r.T.Errorf("%s: got %q", command, got)
		}
	}
	r.expect(c, "INCR @a", rig.Integer(1))
}

func heldInputIsBounded(r *routed) {
	r.start(r.T, "--total-buffer=4MiB")
	c, set := r.client("MULTI"), redistest.Encode("SET", r.name("@c"), strings.Repeat("x", 800<<10))
	for range 2 {
		c.SendRaw(set)
		c.ExpectNext(rig.Queued)
	}
	// By itself this would fit. The connection may close under it, or just after it is queued.
	_ = c.TrySendRaw(redistest.Encode("SET", r.name("@c"), strings.Repeat("x", 3<<20)))
	if reply, err := c.TryRead(); err == nil {
		rig.Equal(r.T, reply, rig.Queued)
	}
	c.ExpectClosed()
	rig.Expect(r.T, "clients disconnected for their size", r.Traffic().SlowClients, 1)
	r.expect(r.client(), "EXISTS @c", rig.Integer(0))
}
