package origin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"heatsink/internal/text"
)

const (
	maxRedirects  = 5
	maxHeaderSize = 64 << 10
	maxLineSize   = 64 << 10 // of a list
)

var errNotHTTP = refusef("it speaks SQL, and takes no path")

// web is an HTTP origin.
type web struct {
	base   *url.URL
	client *http.Client
}

func newWeb(cfg Config) *web {
	return &web{base: cfg.Address.url(), client: &http.Client{
		Transport: &http.Transport{
			MaxConnsPerHost: cfg.MaxConns, MaxIdleConnsPerHost: cfg.MaxConns, IdleConnTimeout: time.Minute,
			TLSHandshakeTimeout: cfg.Timeout, MaxResponseHeaderBytes: maxHeaderSize, ForceAttemptHTTP2: true,
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			switch first := earlier[0].URL; {
			case next.URL.Scheme != first.Scheme || !strings.EqualFold(next.URL.Host, first.Host):
				return refusef("it redirects to another host, port or scheme")
			case len(earlier) > maxRedirects:
				return refusef("it redirects more than %d times", maxRedirects)
			}
			return nil
		},
	}}
}

// Get returns the body of a page, or ErrAbsent for a 404 or 410. path has passed
// CheckPath with names, and values has the text of each. If they would lead
// out of their segments, the page is absent and nothing is sent.
func (o *Origin) Get(ctx context.Context, path string, names, values []string) (body []byte, err error) {
	if o.web == nil {
		return nil, o.describe(errNotHTTP)
	}
	path, query, _ := strings.Cut(path, "?")
	if path = fill(path, names, values); climbs(path) {
		return nil, ErrAbsent
	}
	err = o.do(ctx, func(ctx context.Context, _ func()) error {
		page, err := o.web.open(ctx, path, query)
		if err != nil {
			return err
		}
		defer page.Close()
		if body, err = io.ReadAll(io.LimitReader(page, int64(o.cfg.MaxSize)+1)); len(body) > o.cfg.MaxSize {
			return refusef("the body is larger than max_size, %d bytes", o.cfg.MaxSize)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return body, nil
}

// Lines is List for a page that has one id a line, with tabs between its parts.
// A byte order mark gives its encoding. Without one, the bytes are taken as they are.
func (o *Origin) Lines(ctx context.Context, path string, each func(id []string) error) error {
	if o.web == nil {
		return o.describe(errNotHTTP)
	}
	path, query, _ := strings.Cut(path, "?")
	return o.do(ctx, func(ctx context.Context, progress func()) error {
		page, err := o.web.open(ctx, path, query)
		if errors.Is(err, ErrAbsent) {
			return refusef("it has no page %s", path)
		} else if err != nil {
			return err
		}
		defer page.Close()
		lines := bufio.NewScanner(text.NewReader(page))
		lines.Buffer(nil, maxLineSize)
		lines.Split(text.ScanLines)
		for lines.Scan() {
			if progress(); len(lines.Bytes()) == 0 {
				continue
			}
			if err := each(strings.Split(lines.Text(), "\t")); err != nil {
				return refusal{err}
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return refusef("a line of the list is longer than %d bytes", maxLineSize)
		}
		return lines.Err()
	})
}

// open returns the body of a 200. path is escaped.
func (w *web) open(ctx context.Context, path, query string) (io.ReadCloser, error) {
	response, err := w.send(ctx, path, query)
	if err != nil {
		return nil, err
	}
	status := response.StatusCode
	if status == http.StatusOK {
		return response.Body, nil
	}
	discard(response.Body)
	switch err := statusError(status); {
	case status == http.StatusNotFound, status == http.StatusGone:
		return nil, ErrAbsent
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		return nil, err
	default:
		return nil, refusal{err}
	}
}

// ping asks for the origin's own URL, which need not be a page.
func (w *web) ping(ctx context.Context) error {
	response, err := w.send(ctx, "", "")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if status := response.StatusCode; status >= http.StatusInternalServerError || status == http.StatusUnauthorized {
		return statusError(status)
	}
	return nil
}

func (w *web) send(ctx context.Context, path, query string) (*http.Response, error) {
	u := *w.base
	u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + escapeRest(path)
	u.Path, _ = url.PathUnescape(u.RawPath)
	u.RawQuery = strings.Trim(u.RawQuery+"&"+query, "&")
	request := (&http.Request{Method: http.MethodGet, URL: &u, Header: http.Header{"User-Agent": {"heatsink"}}}).WithContext(ctx)
	if u.User != nil {
		// As a header, the credentials also follow a redirect that names the host.
		password, _ := u.User.Password()
		request.SetBasicAuth(u.User.Username(), password)
	}
	response, err := w.client.Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL, whose options may be secret
	}
	return response, err
}

// escapeRest escapes each segment anew. If a rule's own text left a byte
// unescaped, net/url would drop the escaped form, and a captured slash with it.
func escapeRest(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if u := (url.URL{RawPath: segment}); segment != "" {
			if u.Path, _ = url.PathUnescape(segment); u.EscapedPath() != segment {
				segments[i] = url.PathEscape(u.Path)
			}
		}
	}
	return strings.Join(segments, "/")
}

func statusError(status int) error {
	return fmt.Errorf("it answered %d %s", status, http.StatusText(status))
}

// discard reads a short body to its end, so that its connection can be used again.
func discard(body io.ReadCloser) {
	_, _ = io.CopyN(io.Discard, body, maxHeaderSize)
	body.Close()
}
