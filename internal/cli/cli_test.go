package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// runAt runs a command line with one key on its standard input.
func runAt(t *testing.T, adminURL, line string) error {
	p := Process{Stdin: strings.NewReader("key"), Stdout: io.Discard, Stderr: io.Discard, Getenv: func(string) string { return "" }}
	words := strings.Fields(line)
	return Run(t.Context(), p, words[0], append(words[1:], "--admin", adminURL))
}

func TestAValueThatTheSidecarRefusesIsAUsageError(t *testing.T) {
	s := rig.Start(t, redistest.Start(t).Addr)
	for _, line := range []string{"top --by size", "top --since yesterday", "top --limit -1", "prewarm - --ttl 0", "prewarm - --db -1"} {
		if err := runAt(t, s.AdminURL, line); !errors.As(err, new(UsageError)) {
			t.Errorf("%s: got %v, which is not a usage error", line, err)
		}
	}
}

func TestAMistypedFlagDoesNotRepeatTheToken(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for _, line := range []string{"mode -admin-token=hunter2", "mode ---admin-token=hunter2"} {
		if err := runAt(t, server.URL, line); !errors.As(err, new(UsageError)) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestAChangeThatIsRedirectedAsAReadFails(t *testing.T) {
	for status, keepsMethod := range map[int]bool{http.StatusMovedPermanently: false, http.StatusPermanentRedirect: true} {
		routes := http.NewServeMux()
		routes.Handle("/api/v1/mode", http.RedirectHandler("/moved", status))
		routes.HandleFunc("/moved", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"mode": "active"}`) })
		server := httptest.NewServer(routes)
		defer server.Close()
		if err := runAt(t, server.URL, "mode"); err != nil {
			t.Errorf("a read after a %d: %v", status, err)
		}
		if err := runAt(t, server.URL, "mode active"); (err == nil) != keepsMethod {
			t.Errorf("a change after a %d: got %v", status, err)
		}
	}
}
