package counter

import (
	"strconv"
	"strings"

	"heatsink/internal/redis/script"
)

// format1Index lists the keys that a release with format 1 has spread, as DB:KEY.
const format1Index = "heatsink:counters:v1"

// closeFormat1 folds and removes an epoch of format 1. Its sub-keys are hashes, each with a
// sequence number and the sums of all writers.
func (l ledger) closeFormat1() error {
	name := format1Name(l.key)
	replies, err := l.runner.Do([]string{"HGETALL", name})
	if err != nil {
		return err
	}
	record := script.Fields(replies[0])
	if record["epoch"] == "" {
		return script.RefusalIn(replies[0])
	}
	old := layout{l.key, record["epoch"], strings.Fields(record["tags"])}
	snapshots, err := script.RunAll(l.runner, old.eachSubKey(format1SealScript)...)
	if err != nil {
		return err
	}
	args := []string{old.epoch}
	for shard, snapshot := range snapshots {
		sums := script.Fields(snapshot.Raw)
		for field, sum := range sums {
			if field == stringField || strings.HasPrefix(field, hashField) {
				args = append(args, strconv.Itoa(shard), sums["seq"], field, sum)
			}
		}
	}
	if _, _, err := l.runFold(format1FoldScript.Call(l.changeKey(), []string{name, l.key.Name}, args)); err != nil {
		return err
	}
	if err := l.deleteSubKeys(old); err != nil {
		return err
	}
	_, err = call(format1FinishScript, name, old.epoch, script.Millis(otherWriter.life())).Run(l.runner)
	return err
}
