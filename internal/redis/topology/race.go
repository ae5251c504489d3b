package topology

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxReasons is how many addresses an error of firstAnswer tells about.
const maxReasons = 4

// firstAnswer returns the first answer that is not an error. It asks the addresses
// of a wave together. It turns to the next wave when they have all failed or had
// their head start, but goes on listening to the slow ones.
func firstAnswer[T any](ctx context.Context, waves [][]string, headStart time.Duration,
	ask func(ctx context.Context, address string) (T, error),
) (none T, failure error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type answer struct {
		address string
		value   T
		err     error
	}
	answers := make(chan answer, len(slices.Concat(waves...)))
	var impatient <-chan time.Time // nil when the next wave is due
	for waiting, failed := 0, 0; waiting > 0 || len(waves) > 0; {
		if len(waves) > 0 && (waiting == 0 || impatient == nil) {
			for _, address := range waves[0] {
				asking.Go(func() {
					value, err := ask(ctx, address)
					answers <- answer{address, value, err}
				})
			}
			waves, waiting, impatient = waves[1:], waiting+len(waves[0]), time.After(headStart)
			continue
		}
		select {
		case <-impatient:
			impatient = nil
		case a := <-answers:
			if a.err == nil {
				return a.value, nil
			}
			if waiting, failed = waiting-1, failed+1; failed == 1 {
				failure = fmt.Errorf("%s: %w", a.address, a.err)
			} else if failed <= maxReasons {
				failure = fmt.Errorf("%w; %s: %w", failure, a.address, a.err)
			}
			if ctx.Err() != nil {
				waves = nil
			}
		}
	}
	return none, failure
}

// oneByOne makes a wave of each address.
func oneByOne(addresses []string) [][]string { return slices.Collect(slices.Chunk(addresses, 1)) }
