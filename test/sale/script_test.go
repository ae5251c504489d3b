package sale

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/redis/script"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// naming makes source the application's script, and starts a sidecar whose rule names it.
func (p *shop) naming(source string) rig.Fleet {
	p.deduct = source
	p.home.Do("SCRIPT", "LOAD", source)
	return p.start(regexp.MustCompile(`take_script: \w+`).ReplaceAllString(p.noTable, `take_script: "`+script.SHA([]byte(source))+`"`))
}

const (
	check    = `local n = tonumber(ARGV[1]) if tonumber(redis.call('GET', KEYS[1])) < n then return 0 end `
	subtract = `local left = redis.call('DECRBY', KEYS[1], n) `
)

func TestAScriptThatIsNoPlainTakeRunsAsWritten(t *testing.T) {
	for name, test := range map[string]struct {
		source, reason string
		ones, notes    int
	}{
		"it pushes an order":     {check + subtract + `redis.call('RPUSH', 'notes', n) return 1`, "it ran 1 DECRBY, 1 GET, 1 RPUSH", 300, 300},
		"it counts elsewhere":    {check + subtract + `redis.call('INCRBY', 'sold', n) return 1`, "1 INCRBY", 300, 0},
		"it reads a switch":      {`if redis.call('GET', 'closed') then return 0 end ` + check + subtract + `return 1`, "it read another key", 300, 0},
		"it reads twice":         {`redis.call('GET', KEYS[1]) ` + check + subtract + `return 1`, "2 GET", 300, 0},
		"it reads only a switch": {`local n = ARGV[1] if redis.call('GET', 'closed') then return 0 end ` + subtract + `return left >= 0 and 1 or 0`, "it read another key", 300, 0},
		"it answers the rest":    {check + subtract + `return left + 2`, "it did not answer 1", 0, 0},
		"it subtracts more":      {check + `n = n * 2 ` + subtract + `return 1`, "it subtracted 2 where", 150, 0},
		"it notes who is late":   {strings.Replace(check, "return 0", "redis.call('RPUSH', 'notes', n) return 0", 1) + subtract + `return 1`, "1 RPUSH", 300, 100},
		"it notes the last few":  {check + subtract + `if left < 10 then redis.call('RPUSH', 'notes', n) end return 1`, "", 300, 10},
	} {
		t.Run(name, func(t *testing.T) {
			p := newShop(t, 1)
			f := p.naming(test.source)
			p.home.Do("SET", key, "300")
			ones := p.visit(f.Addrs(), 4, 100, p.take("1"))
			if notes := redistest.Number(t, p.home.Do("LLEN", "notes")); ones != test.ones || notes != test.notes {
				t.Errorf("%d takes were granted, and %d noted", ones, notes)
			}
			if test.reason != "" && (!told(f, test.reason) || !givesReason(f, test.reason)) {
				t.Errorf("nothing says %q: %+v", test.reason, f[0].Keys())
			}
		})
	}
}

func TestAUserWhoCannotObserveAScriptVouchesForNothing(t *testing.T) {
	p := newShop(t, 3)
	p.deduct = check + subtract + `redis.call('RPUSH', '{stock:7}:orders', n) return 1`
	for _, node := range p.Servers {
		node.Do("SCRIPT", "LOAD", p.deduct)
		node.Do("ACL", "SETUSER", "shop", "on", ">pw", "~stock:*", "~{stock:*", "+@all")
	}
	p.stock(1000)
	f := p.start(regexp.MustCompile(`take_script: \w+`).ReplaceAllString(p.rules, `take_script: "`+p.take("1")[1]+`"`))
	ones := p.visit(f.Addrs(), 1, 100, []string{"AUTH", "shop", "pw"}, p.take("1")) + p.visit(f.Addrs(), 1, 100, p.take("1"))
	if orders := redistest.Number(t, p.home.Do("LLEN", "{stock:7}:orders")); ones != 200 || orders != 200 {
		t.Errorf("%d takes were granted, with %d orders", ones, orders)
	}
}

func TestEachNumberOfUnitsIsCheckedByItself(t *testing.T) {
	p := newShop(t, 1)
	f := p.naming(`if tonumber(ARGV[1]) > 2 then return 0 end ` + check + subtract + `return 1`)
	p.home.Do("SET", key, "10000")
	ones := p.visit(f.Addrs(), 4, 100, p.take("1"))
	if ran := p.home.Calls("info"); ones != 400 || p.visit(f.Addrs(), 4, 10, p.take("3")) > 0 {
		t.Errorf("a take over the script's limit was granted, after %d takes and %d INFO", ones, ran)
	}
	if got := f[0].Dial().Do(p.take("-3")...); got != sold || redistest.Number(t, f[0].Dial().Do(show...)) != 9603 {
		t.Errorf("what is no take got %q", got)
	}
}

func TestAPlainTakeIsReplacedOnceItHasBeenSeen(t *testing.T) {
	for name, source := range map[string]string{
		"it checks first":    check + subtract + `return 1`,
		"it subtracts first": `local n = ARGV[1] ` + subtract + `if left >= 0 then return 1 end redis.call('INCRBY', KEYS[1], n) return 0`,
	} {
		t.Run(name, func(t *testing.T) {
			p := newShop(t, 1)
			f := p.naming(source)
			p.home.Do("SET", key, "10000")
			c := f[0].Dial()
			if got := p.visit(f.Addrs(), 1, 100, p.take("1")); got != 100 {
				t.Fatalf("%d were sold", got)
			}
			p.home.Do("SCRIPT", "FLUSH") // so the script itself can no longer run
			if got := p.visit(f.Addrs(), 1, 100, p.take("1")); got != 100 || redistest.Number(t, c.Do(show...)) != 9800 {
				t.Errorf("%d were sold", got)
			}

			p.home.Do("SCRIPT", "LOAD", source)
			c.Do("SET", key, "0")
			p.visit(f.Addrs(), 1, 10, p.take("1"))
			p.home.Do("SCRIPT", "FLUSH")
			if got := p.visit(f.Addrs(), 1, 10, p.take("1")); got != 0 {
				t.Errorf("%d were sold", got)
			}
		})
	}
}

func TestAScriptThatCannotBeCheckedRunsAsWritten(t *testing.T) {
	p := newShop(t, 1)
	f := p.start(p.noTable)
	p.home.Do("SET", key, "1000")
	p.home.Do("ACL", "SETUSER", "shop", "on", ">pw", "~*", "+@all", "-info")
	if got := p.visit(f.Addrs(), 1, 100, []string{"AUTH", "shop", "pw"}, p.take("1")); got != 100 || !told(f, "needs INFO") {
		t.Errorf("%d were sold", got)
	}
	if got := f[0].Dial().Do(append(p.take("1"), "buyer")...); got != sold || !told(f, "other than one key and one argument") {
		t.Errorf("got %q", got)
	}
	if got := p.home.Do(show...); got != redistest.Bulk(strconv.Itoa(899)) {
		t.Errorf("%q are left", got)
	}
}

func TestAHashThatMatchesNoScriptGetsAWarning(t *testing.T) {
	p := newShop(t, 1)
	f := p.start(p.noTable)
	p.home.Do("SET", key, "1000")
	other := p.deduct + "\n" // as redis-cli -x sends a file
	got := p.visit(f.Addrs(), 1, 100, []string{"EVAL", other, "1", key, "1"})
	if want := "a client sends " + script.SHA([]byte(other)); got != 100 || !told(f, want) || !givesReason(f, want) {
		t.Errorf("%d were sold, and the keys are %+v", got, f[0].Keys())
	}
	p.visit(f.Addrs(), 1, 1, p.take("1"))
	if givesReason(f, "matches no script") {
		t.Error("the reason stays after the script has been sent")
	}
}
