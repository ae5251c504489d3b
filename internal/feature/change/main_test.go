package change

import (
	"flag"
	"log"
	"testing"
)

// TestMain makes the properties repeatable. -rapid.seed=0 picks a new seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
