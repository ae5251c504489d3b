package prewarm

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
)

// steps are those of a Redis that has no keys. They note what they fill.
func steps(filled *[]string) Steps {
	return Steps{
		Heat: func(_ context.Context, job Job) (map[string]bool, error) {
			hot := map[string]bool{}
			for _, key := range job.Keys[1:] { // the first finds no room
				hot[key] = true
			}
			return hot, nil
		},
		Missing: func(_ context.Context, _ int, keys []string) ([]string, error) { return keys, nil },
		Fill:    func(_ context.Context, _ int, keys []string) { *filled = append(*filled, keys...) },
	}
}

func job() (j Job) {
	for i := range 3 * batchSize {
		j.Keys = append(j.Keys, strconv.Itoa(i))
	}
	return j
}

func TestMissingKeysAreLoadedBeforeTheyAreFilled(t *testing.T) {
	var filled []string
	var runner *Runner
	s := steps(&filled)
	batches := 0
	s.Load = func(_ context.Context, _ int, missing []string) ([]string, error) {
		if p := runner.Progress(); !p.Running || p.Done != batches*batchSize || slices.Contains(filled, missing[1]) {
			t.Errorf("batch %d: %+v, with %d filled", batches, p, len(filled))
		}
		batches++
		return missing[:50], errors.New("the origin is slow")
	}
	runner = NewRunner(s)
	p, err := runner.Run(t.Context(), job())
	if err != nil || p.Running || p.Done != 750 || p.Hot != 749 || p.Loaded != 600 || p.Missing != 150 ||
		len(p.MissingKeys) != maxNamed || p.Problem != "the origin is slow" {
		t.Errorf("got %+v, %v", p, err)
	}
	if !slices.Equal(filled, job().Keys[1:]) {
		t.Errorf("filled %d keys", len(filled))
	}
}

func TestRedisIsNotAskedAgainAfterAFailure(t *testing.T) {
	s, asked := steps(new([]string)), 0
	s.Missing = func(context.Context, int, []string) ([]string, error) {
		asked++
		return nil, errors.New("no answer")
	}
	p, err := NewRunner(s).Run(t.Context(), job())
	if err != nil || asked != 1 || p.Unchecked != 750 || p.Missing != 0 || p.Problem != "no answer" {
		t.Errorf("asked %d times, and got %+v, %v", asked, p, err)
	}
}
