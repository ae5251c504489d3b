package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"heatsink/internal/config/rules"
)

// maxShards bounds the sub-keys of one key, all of which a read must fold.
const maxShards = 64

const batchedByFeatures = "it would have no effect, since the rule's load, persist, split or stock sends the writes in its own way"

// settleRule refuses fields that contradict each other, and applies what follows
// from them.
func settleRule(p *rules.Policy, made map[string][]assignment) error {
	p.CodecGiven = made[codecSetting] != nil
	for _, check := range []struct {
		wrong          bool
		field, problem string
	}{
		{p.Split > 0 && p.Stock > 0, "stock", "the rule also has split; use one of them"},
		{p.StaleOnError > 0 && (!p.Cache || p.Sharded() && p.Invalidate), "stale-on-error", "the rule's keys are not cached, so there would be no reply to give"},
		{p.TakeScript != "" && p.Stock == 0, "take-script", "needs stock"},
		{p.Sharded() && !p.Merge, "merge", "split and stock work by merging"},
		{p.Linger > 0 && !p.Merge, "linger", "the rule has merge: false, so there is nothing to wait for"},
		{p.Linger > 0 && (p.Sharded() || p.UsesOrigin()), "linger", batchedByFeatures},
		{p.Approximate && (p.Sharded() || p.Persist != nil), "merge", batchedByFeatures},
		{p.Sharded() && p.ReadFromReplica, "read-from", "a key under split or stock is read where it is folded, on the primary"},
	} {
		if check.wrong {
			return fmt.Errorf("%s: %s", made[check.field][0].where, check.problem)
		}
	}
	p.CacheSoldOut = p.Stock > 0 && p.Cache
	// Redis announces no change to the key when one of its sub-keys is written.
	if p.Sharded() && p.Invalidate {
		p.Cache = false
	}
	return checkStampedes(p, made)
}

func merging(p *rules.Policy) value {
	return value{kind: "MODE", set: func(text string) error {
		if p.Approximate = strings.EqualFold(strings.TrimSpace(text), "approximate"); p.Approximate {
			text = "true"
		}
		if boolean(&p.Merge).set(text) != nil {
			return errors.New("want true, false or approximate")
		}
		return nil
	}}
}

func shards(field *int) value {
	return single("N", field, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > maxShards {
			return 0, fmt.Errorf("want a whole number from 1 to %d", maxShards)
		}
		return n, nil
	})
}

func parseRefreshMode(text string) (rules.RefreshMode, error) {
	switch mode := rules.RefreshMode(strings.ToLower(text)); mode {
	case rules.Extend, rules.EarlyMiss, rules.Reload:
		return mode, nil
	}
	return "", errors.New("want extend, early-miss or reload")
}

func parseCodec(text string) (rules.Codec, error) {
	switch strings.ToLower(text) {
	case "plain":
		return rules.Plain, nil
	case "java":
		return rules.Java, nil
	}
	return 0, errors.New("want plain or java")
}

func parseSHA(text string) (string, error) {
	if sum, err := hex.DecodeString(text); err != nil || len(sum) != 20 {
		return "", errors.New("want the script's SHA-1, the 40 hexadecimal digits that SCRIPT LOAD answers")
	}
	return strings.ToLower(text), nil
}
