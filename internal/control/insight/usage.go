package insight

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxUses bounds the pairs of a command and a known client in a Usage. At the limit,
	// the lighter half lose their client.
	maxUses = 64
	// maxClientText is where a client's name, host and user are cut.
	maxClientText = 128
)

// Client is the connections that have the same name, host and user. The zero Client
// stands for those that there was no room to tell apart.
type Client struct {
	Name, User string
	Host       string // or the path of a Unix socket
	Port       int    // 0 if it has had several connections. One that has no port has a negative number.
}

// NewClient takes the address as host:port, or else as a socket's path. It copies what it keeps.
func NewClient(name, address, user string) Client {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	if err != nil || number == 0 {
		host = address
	}
	cut := func(text string) string { return strings.Clone(text[:min(len(text), maxClientText)]) }
	return Client{Name: cut(name), User: cut(user), Host: cut(host), Port: number}
}

// Address is the host alone for a client that has had several connections.
func (c Client) Address() string {
	if c.Port <= 0 {
		return c.Host
	}
	return net.JoinHostPort(c.Host, strconv.Itoa(c.Port))
}

// join reports whether other is the same client, and then counts its connection as one of c's.
func (c *Client) join(other *Client) bool {
	same := c.Host == other.Host && c.Name == other.Name && c.User == other.User
	if same && c.Port != other.Port {
		c.Port = 0
	}
	return same
}

// Usage is a Load, broken down by both command and client.
type Usage struct {
	Load
	Uses []Use
}

// Use is the accesses of one client with one command.
type Use struct {
	Command  string // as command.Spec names it, so there are only so many
	Client   Client
	Accesses float64
	Spared   float64 // the sidecar's own commands are not taken from this
}

func (u *Usage) add(other *Usage) {
	u.Load.add(other.Load)
	for i := range other.Uses {
		u.count(&other.Uses[i])
	}
}

func (u *Usage) count(use *Use) {
	for i := range u.Uses {
		if own := &u.Uses[i]; own.Command == use.Command && own.Client.join(&use.Client) {
			own.Accesses, own.Spared = own.Accesses+use.Accesses, own.Spared+use.Spared
			return
		}
	}
	if u.Uses = append(u.Uses, *use); len(u.Uses) >= maxUses && use.Client != (Client{}) {
		u.fold(maxUses / 2)
	}
}

// OneConnection reports whether all the accesses came on one.
func (u *Usage) OneConnection() bool {
	return !slices.ContainsFunc(u.Uses, func(use Use) bool { return use.Client != u.Uses[0].Client || use.Client.Port == 0 })
}

// fold keeps the clients of so many Uses. The shares of the commands stay exact.
func (u *Usage) fold(keep int) {
	if len(u.Uses) <= keep {
		return
	}
	all := u.Uses
	slices.SortFunc(all, func(a, b Use) int { return cmp.Compare(b.Accesses, a.Accesses) })
	u.Uses = all[:0] // which grows no faster than all is read
	for _, use := range all {
		if use.Client != (Client{}) {
			if keep--; keep < 0 {
				use.Client = Client{}
			}
		}
		if use.Client == (Client{}) {
			u.count(&use)
		} else {
			u.Uses = append(u.Uses, use)
		}
	}
}
