package main

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const persistMethod = "Each counter is incremented once through a sidecar, on all cores, which is then told to stop. The time is that of the stop,\n" +
	"in which it writes them all to an SQLite file with the default journal and syncing. The peak is its resident size (VmHWM) before that.\n" +
	"Redis's CPU is for all that it does for one key: to take the increment, with its load and mark, and to have the row written."

const persistConfig = `origins:
  shop: {url: "sqlite://%s"}
rules:
  - match: "views:<id>"
%s
`

// persistRules are the ways to write a counter.
var persistRules = []struct{ name, fields string }{
	{"overwrite", `    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], overwrite: true, every: 1h}`},
	{"delta.value", `    persist: {origin: shop, query: "UPDATE posts SET views = views + ? WHERE id = ?", args: [delta.value, id], every: 1h}`},
	{"value, with load", `    load: {origin: shop, query: "SELECT views FROM posts WHERE id = ?", args: [id]}
    persist: {origin: shop, query: "UPDATE posts SET views = ? WHERE id = ?", args: [value, id], every: 1h}`},
}

func persistSection() section {
	t := newTable("Rule", "Changed keys:", "Seconds:", "Rows a second:", "Peak, MiB:", "Redis's CPU for the increment, µs:", "For the row, µs:")
	var rows []row
	for i, rule := range persistRules {
		rows = append(rows, row{rule.name, func(r *rig) error { return measurePersist(r, t, i, 100_000) }})
	}
	return section{name: "Persist", method: persistMethod, tables: []*table{t}, rows: rows}
}

func measurePersist(r *rig, out *table, rule, keys int) error {
	path := filepath.Join(r.dir, "shop"+strconv.Itoa(rule)+".db")
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(fmt.Sprintf(`CREATE TABLE posts (id INTEGER PRIMARY KEY, views INTEGER);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO posts SELECT i, 0 FROM n`, keys))
	config, unwritten := r.writeFile(fmt.Sprintf(persistConfig, path, persistRules[rule].fields))
	if err := errors.Join(err, unwritten, r.all.confine(r.redis.pid())); err != nil {
		return err
	}
	heatsink, err := r.startHeatsink("tcp", r.all, "--config", config, "--drain-timeout", "10m")
	if err != nil {
		return err
	}
	changing, err := r.redis.cpuFor(func() error { return changeCounters(heatsink, keys) })
	if err != nil {
		return err
	}
	peak, err := heatsink.peakMemory()
	if err != nil {
		return err
	}

	began := time.Now()
	writing, err := r.redis.cpuFor(heatsink.finish)
	if err != nil {
		return err
	}
	seconds := time.Since(began).Seconds()
	r.dismiss(heatsink)
	var right int
	if err := db.QueryRow("SELECT COUNT(*) FROM posts WHERE views = id").Scan(&right); err != nil || right != keys {
		return errors.Join(err, fmt.Errorf("%d of %d rows have their value", right, keys))
	}
	out.add(persistRules[rule].name, whole(keys), hundredths(seconds), whole(float64(keys)/seconds), mebibytes(peak),
		whole(changing.Microseconds()/int64(keys)), whole(writing.Microseconds()/int64(keys)))
	return nil
}

// changeCounters returns when all of them are marked, and none is written.
func changeCounters(heatsink *server, keys int) error {
	c, err := dial(heatsink.addr)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := heatsink.awaitStat("persist_repairs", 1); err != nil { // the first pass would write some
		return err
	}
	err = c.each(keys, func(i int) []string { return []string{"INCRBY", "views:" + strconv.Itoa(i+1), strconv.Itoa(i + 1)} })
	if err != nil {
		return err
	}
	return errors.Join(heatsink.awaitStat("persist_backlog", keys), heatsink.expectStat("persist_keys_written", 0))
}

func (s *server) awaitStat(name string, want int) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := s.expectStat(name, want); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// cpuFor returns the CPU time that the process uses while work runs.
func (p *process) cpuFor(work func() error) (time.Duration, error) {
	before, err := p.cpu()
	if err == nil {
		err = work()
	}
	after, unread := p.cpu()
	return after - before, errors.Join(err, unread)
}

// finish has the process stop cleanly, and waits until it has.
func (p *process) finish() error {
	err := p.cmd.Process.Signal(os.Interrupt)
	if err == nil {
		<-p.done
	}
	return err
}
