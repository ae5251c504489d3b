package cluster

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestErrorsThatScriptsMakeUp(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"they reach their client, and nothing else happens", madeUpErrorsChangeNothing},
		{"a real redirect of a script is still followed", realRedirectsOfScriptsAreFollowed},
	})
}

const countAndFail = "redis.call('incr',KEYS[1]) return redis.error_reply(ARGV[1])"

func madeUpErrorsChangeNothing(r *routed) {
	outsider := redistest.Start(r.T)
	slot, key := r.cluster.Slot(r.name("@c")), r.name("@c")
	texts := []string{
		"TRYAGAIN Multiple keys request during rehashing of slot", "CLUSTERDOWN The cluster is down",
		"LOADING Redis is loading the dataset in memory", "BUSY Redis is busy running a script.", "NOAUTH Authentication required.",
	}
	for _, to := range []*redistest.Server{outsider, r.primaries[0], r.primaries[2]} {
		texts = append(texts, fmt.Sprintf("MOVED %d %s", slot, to.Addr), fmt.Sprintf("ASK %d %s", slot, to.Addr))
	}
	bystander := r.client()
	calls := [][]string{{"EVAL", countAndFail}, {"EVALSHA", redistest.Bulks(bystander.Do("SCRIPT", "LOAD", countAndFail))[0]}}
	if r.atLeast7() {
		r.run(bystander, "FUNCTION LOAD `#!lua name=forger\nredis.register_function('forge',function(KEYS,ARGV) "+countAndFail+" end)`")
		calls = append(calls, []string{"FCALL", "forge"})
	}
	r.onBothPaths(func(c *redistest.Conn) {
		runs := 0
		for _, call := range calls {
			for _, text := range texts {
				if got := c.Do(call[0], call[1], "1", key, text); got != "-"+text+"\r\n" {
					r.T.Fatalf("%s with %q gave %q", call[0], text, got)
				}
				runs++
				r.expect(r.primaries[2], "GET @c", rig.Bulk(fmt.Sprint(runs)))
			}
		}
	})
	r.expect(bystander, "EXISTS @c", rig.Integer(1))
	if redirects := r.Traffic().Redirects; redirects != 0 || len(r.Nodes()) != 3 {
		r.T.Errorf("%d redirects were followed, and the nodes are %v", redirects, r.Nodes())
	}
	if stats := outsider.Do("INFO", "commandstats"); strings.Contains(stats, "eval") || strings.Contains(stats, "hello") {
		r.T.Errorf("the sidecar went where a script told it to: %s", stats)
	}
}

func realRedirectsOfScriptsAreFollowed(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* +eval +incr +asking")
	c, slot := r.client("AUTH u p"), r.cluster.Slot(r.name("@d"))
	count := "EVAL `return redis.call('incr',KEYS[1])` 1 @d " + strings.Repeat("x", 200<<10)
	r.cluster.BeginMove(slot, r.primaries[0])
	r.expect(c, count, rig.Integer(1))

	// The node that it is sent on to makes up a redirect of its own.
	text := fmt.Sprintf("MOVED %d %s", slot, r.primaries[1].Addr)
	r.expect(c, "EVAL `"+countAndFail+"` 1 @d `"+text+"`", "-"+text)
	r.cluster.FinishMove(slot)
	r.send(c, count, count)
	c.ExpectNext(rig.Integer(3), rig.Integer(4))
}
