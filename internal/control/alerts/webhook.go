package alerts

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/control/events"
)

const (
	// queueSize bounds the messages that wait. One that finds it full is dropped.
	queueSize = 256
	// attemptTime bounds one request, and retryTime all but the first for one message, from when it was queued.
	attemptTime = 5 * time.Second
	retryTime   = 2 * time.Minute
	// maxPause bounds the wait between two attempts, whatever Retry-After asks for.
	maxPause = 30 * time.Second
	// maxHeaders bounds a reply. Its body is never read.
	maxHeaders = 64 << 10
)

// Undelivered is the kind of event for an alert that the webhook did not get.
const Undelivered events.Kind = "webhook"

// A webhook delivers messages one at a time, so an end never overtakes its start.
type webhook struct {
	url    func() string
	client *http.Client
	events *events.Log
	log    *zap.Logger
	queue  chan message

	delivered, failed, dropped, retries atomic.Uint64
}

func newWebhook(url func() string, recent *events.Log, log *zap.Logger) *webhook {
	return &webhook{url: url, events: recent, log: log, queue: make(chan message, queueSize), client: &http.Client{
		Timeout:   attemptTime,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaders},
		// A redirect would pass the URL on as the referrer, and can turn the POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// send never waits.
func (h *webhook) send(m message) {
	if h.url() == "" {
		return
	}
	m.queuedAt = time.Now()
	select {
	case h.queue <- m:
	default:
		h.report(m, errors.New("too many alerts are waiting"))
		h.dropped.Add(1)
	}
}

// close follows the last send.
func (h *webhook) close() { close(h.queue) }

// run delivers until close, and then what is left. Once retrying has ended, each message
// gets one more attempt, and once sending has ended, none.
func (h *webhook) run(retrying, sending context.Context) {
	for m := range h.queue {
		if err := h.deliver(retrying, sending, m); err != nil {
			h.report(m, err)
			h.failed.Add(1)
		} else {
			h.delivered.Add(1)
		}
	}
}

func (h *webhook) report(m message, err error) {
	h.log.Error("an alert did not reach the webhook", zap.String("alert", m.Status), zap.String("incident", m.Incident), zap.Error(err))
	detail := fmt.Sprintf("failed to deliver that incident %s %s: %v", m.Incident, m.Status, err)
	if m.about == nil {
		h.events.Note(Undelivered, detail)
	} else {
		h.events.Record(Undelivered, m.about.DB, m.about.Name, detail)
	}
}

func (h *webhook) deliver(retrying, sending context.Context, m message) error {
	body, err := json.Marshal(m)
	if err != nil { // a share that is not a number
		m.Details = Details{}
		body, _ = json.Marshal(m) // nothing else can fail
	}
	pauses := backoff.ExponentialBackOff{InitialInterval: 500 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: maxPause}
	for first := true; ; first = false {
		last := retrying.Err() != nil
		failure := h.post(sending, body)
		if failure == nil {
			return nil
		}
		pause := min(max(pauses.NextBackOff(), failure.retryAfter), maxPause)
		if last || sending.Err() != nil || failure.final || time.Since(m.queuedAt)+pause > retryTime {
			return failure
		}
		if first {
			h.log.Warn("the webhook failed; trying again", zap.String("incident", m.Incident), zap.Error(failure))
		}
		clock.Sleep(retrying, pause)
		h.retries.Add(1)
	}
}

// A failure is why an attempt failed. It holds nothing of the URL or of the reply's text.
type failure struct {
	cause      string
	final      bool // another attempt would fare no better
	retryAfter time.Duration
}

func (f *failure) Error() string { return f.cause }

func (h *webhook) post(ctx context.Context, body []byte) *failure {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url(), bytes.NewReader(body))
	if err != nil {
		return &failure{cause: "the URL is malformed", final: true}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "heatsink")
	response, err := h.client.Do(request)
	if err != nil {
		return &failure{cause: causeOf(err)}
	}
	response.Body.Close()

	switch status := response.StatusCode; status / 100 {
	case 2:
		return nil
	case 3:
		return &failure{cause: fmt.Sprintf("it answered %d, and redirects are not followed", status), final: true}
	default:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // 0 if there is none
		return &failure{
			cause: fmt.Sprint("it answered ", status), final: status != http.StatusTooManyRequests && status < 500,
			retryAfter: time.Duration(seconds) * time.Second,
		}
	}
}

// causeOf words a client's error anew. Its own text has the URL, and can quote a reply
// that echoes the request.
func causeOf(err error) string {
	if errors.Is(err, context.Canceled) {
		return "heatsink is stopping"
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name cannot be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its certificate has expired, is for another host, or is from an unknown authority"
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return "it does not speak TLS"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return fmt.Sprint("it did not answer within ", attemptTime)
	}
	return "the connection ended without a valid HTTP reply"
}
