package origin

import (
	"errors"
	"net/url"
	"strings"
	"time"
)

// Config describes one origin. Two are equal if an open Origin can serve both.
type Config struct {
	Name     string
	Address  Address
	MaxConns int           // operations under way at once; more wait
	Timeout  time.Duration // the longest wait for a turn, and then for an answer
	MaxSize  int           // bytes of a row or a body
}

// Kind is what an origin speaks.
type Kind string

// The kinds of origin.
const (
	MySQL    Kind = "mysql"
	Postgres Kind = "postgres"
	SQLite   Kind = "sqlite"
	HTTP     Kind = "http"
)

// Address is an origin's URL. Printed or encoded, it shows no credentials.
type Address struct {
	kind Kind
	raw  string
}

// ParseAddress checks a URL. Its errors never quote it.
func ParseAddress(text string) (Address, error) {
	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" || cutsPassword(u) {
		return Address{}, errors.New("want a URL; percent-encode / ? # % @ and spaces in a password or an option")
	}
	a := Address{raw: text}
	switch u.Scheme {
	case "mysql", "mariadb":
		a.kind = MySQL
		_, err = mysqlConfig(u)
	case "postgres", "postgresql":
		a.kind = Postgres
		_, err = postgresConfig(text)
	case "sqlite":
		a.kind = SQLite
		if sqlitePath(u) == "" {
			err = errors.New("want the database's file, as in sqlite:///var/lib/shop.db")
		}
	case "http", "https":
		a.kind = HTTP
		if u.Hostname() == "" {
			err = errors.New("want a host, as in https://catalog.internal")
		}
	default:
		err = errors.New("want a URL that starts with mysql://, postgres://, sqlite://, http:// or https://")
	}
	return a, err
}

// cutsPassword reports whether a / or ? in a password may have ended the host early,
// which would leave the rest of the password where it is shown.
func cutsPassword(u *url.URL) bool {
	return (u.User != nil || strings.Contains(u.Host, ":")) && strings.Contains(u.EscapedPath()+u.RawQuery, "@")
}

// Kind returns what the origin speaks.
func (a Address) Kind() Kind { return a.kind }

// String leaves out the user, the password and the options.
func (a Address) String() string {
	u := a.url()
	u.User, u.RawQuery = nil, ""
	return u.String()
}

// GoString keeps the credentials out of %#v.
func (a Address) GoString() string { return a.String() }

// MarshalText is String.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

func (a Address) url() *url.URL {
	u, _ := url.Parse(a.raw) // ParseAddress has checked it
	return u
}

// scrubber hides the URL's passwords, should a driver or a server repeat one.
func (a Address) scrubber() *strings.Replacer {
	u := a.url()
	password, _ := u.User.Password()
	var pairs []string
	for _, secret := range []string{password, u.Query().Get("password"), u.Query().Get("sslpassword")} {
		if secret != "" {
			pairs = append(pairs, secret, "[redacted]", url.QueryEscape(secret), "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...)
}
