package alerts

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/control/events"
)

func TestRetriesKeepTheOrder(t *testing.T) {
	onBench(t, false, func(b *bench) {
		b.locked(func() { b.statuses = []int{503, 0, 429} })
		b.play(1, 6000, "k")
		b.play(20, 0)
		b.expectPosted("started k, started k, started k") // and it waits as Retry-After asks
		b.play(10, 0)
		b.expectPosted("started k, ended k calm")
		expect(b.t, "stats", b.Stats(), Stats{Started: 1, Ended: 1, Delivered: 2, Retries: 3})
	})
}

func TestDeliveryGivesUp(t *testing.T) {
	onBench(t, false, func(b *bench) {
		b.locked(func() { b.statuses = append([]int{404}, slices.Repeat([]int{500}, 100)...) })
		b.play(1, 6000, "k")
		expect(b.t, "after a refusal", b.Stats(), Stats{Open: 1, Started: 1, Failed: 1})
		b.play(int((calm + retryTime + time.Second).Seconds()), 0)
		expect(b.t, "failures", b.Stats().Failed, 2)
		expect(b.t, "log lines", b.logs.FilterMessageSnippet("did not reach").Len(), 2)
	})
}

func TestAFullQueueDrops(t *testing.T) {
	h := newWebhook(func() string { return "http://127.0.0.1:1/" }, new(events.Log), zap.NewNop())
	for range queueSize + 3 {
		h.send(message{})
	}
	expect(t, "dropped", h.dropped.Load(), 3)
}

func TestAFailureNamesItsCauseAndNotTheURL(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/s3cret/moved":
			http.Redirect(w, r, "/s3cret/endless", http.StatusTemporaryRedirect)
		case "/s3cret/echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "POST %s\r\n\r\n", r.URL)
			conn.Close()
		case "/s3cret/endless":
			if _, password, _ := r.BasicAuth(); password != "s3cret" || r.Header.Get("Content-Type") != "application/json" {
				w.WriteHeader(http.StatusBadRequest)
			}
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		default:
			http.Error(w, r.URL.String(), http.StatusForbidden)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	defer plain.Close()
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()

	for url, want := range map[string]string{
		plain.URL + "/s3cret/endless": "<nil>",
		plain.URL + "/s3cret/moved":   "it answered 307, and redirects are not followed",
		plain.URL + "/s3cret/echo":    "the connection ended without a valid HTTP reply",
		plain.URL + "/s3cret/other":   "it answered 403",
		secure.URL + "/s3cret":        "its certificate has expired, is for another host, or is from an unknown authority",
	} {
		url = strings.Replace(url, "://", "://u:s3cret@", 1) + "?s3cret"
		h := newWebhook(func() string { return url }, new(events.Log), zap.NewNop())
		h.client.Timeout = time.Minute
		expect(t, url, fmt.Sprint(h.post(t.Context(), []byte("{}"))), want)
	}
}
