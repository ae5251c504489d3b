package limits

import (
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/rig"
)

func TestKeysWithLongNamesEachHaveTheirRateLimit(t *testing.T) {
	config := rig.ConfigFile(t, `rules: [{match: "k*", rate_limit: 2}]`)
	conn := rig.Single(t).Start("--config", config).Dial()
	for _, size := range []int{2 << 10, 100 << 10} {
		for _, last := range []string{"a", "b"} {
			name, began, run := strings.Repeat("k", size)+last, time.Now(), 0
			for range 20 {
				if !strings.HasPrefix(conn.Do("INCR", name), "-THROTTLED") {
					run++
				}
			}
			if most := 2 + int(2*time.Since(began).Seconds()); run < 2 || run > most {
				t.Errorf("with a name of %d bytes, %d commands ran, want 2 to %d", size, run, most)
			}
		}
	}
}
