package dashboard

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// start runs a sidecar at which a little traffic makes a key hot.
func start(t *testing.T, redis *redistest.Server, flags ...string) *sidecartest.Sidecar {
	t.Helper()
	return sidecartest.Start(t, redis.Addr, append([]string{"--threshold", "10"}, flags...)...)
}

// send repeats a command n times every 50 ms, until the test ends.
func send(t *testing.T, s *sidecartest.Sidecar, n int, command ...string) {
	conn := s.Dial()
	var sending sync.WaitGroup
	sending.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			err := conn.TrySendRaw(strings.Repeat(redistest.Encode(command...), n))
			for i := 0; i < n && err == nil; i++ {
				_, err = conn.TryRead()
			}
			if err != nil {
				t.Errorf("%q: %v", command, err)
				return
			}
		}
	})
	t.Cleanup(sending.Wait)
}

// call uses the API as another operator would, and returns the reply.
func call(t *testing.T, s *sidecartest.Sidecar, method, path, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, s.AdminURL+"/api/v1/"+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s %s: %s %s %v", method, path, response.Status, reply, err)
	}
	return strings.TrimSpace(string(reply))
}

// figure is a script for the number that an element shows.
func figure(id string) string {
	return `parseFloat(document.getElementById("` + id + `").innerText.replaceAll(",", ""))`
}
