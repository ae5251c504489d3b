package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"
)

// A rig is the servers of one row. It starts with an empty Redis.
type rig struct {
	options
	machine
	ctx     context.Context // its end kills the servers, which fails whatever waits on them
	dir     string
	servers []*server

	redis   *server
	control *client // straight to Redis, for data and INFO
}

// A server is something that clients can connect to.
type server struct {
	*process
	name     string
	addr     address
	admin    string // heatsink only
	password string // Redis's, which is also heatsink's admin token

	nodes     []*node // the cluster behind it, if it is not in front of the rig's Redis
	clustered bool    // it is one of those
}

type address struct {
	network string // "tcp" or "unix"
	at      string
}

func withRig(ctx context.Context, o options, m machine, measure func(*rig) error) error {
	dir, err := os.MkdirTemp("", "heatsink-bench")
	if err != nil {
		return err
	}
	r := &rig{options: o, machine: m, ctx: ctx, dir: dir}
	if err = r.startRedis(); err == nil {
		err = measure(r)
	}
	return errors.Join(err, r.close())
}

// close stops the servers. One that had exited by itself is an error.
func (r *rig) close() error {
	if r.control != nil {
		r.control.Close()
	}
	var errs []error
	for _, s := range slices.Backward(r.servers) {
		if s.exited() {
			errs = append(errs, fmt.Errorf("%s exited:\n%s", s.name, s.log.String()))
		}
		s.stop()
	}
	return errors.Join(append(errs, os.RemoveAll(r.dir))...)
}

// dismiss stops a server before the row ends.
func (r *rig) dismiss(s *server) {
	s.stop()
	r.servers = slices.DeleteFunc(r.servers, func(other *server) bool { return other == s })
}

// confineLoad moves this program, and the load that it makes, to the given cores.
func (r *rig) confineLoad(on cores) error {
	runtime.GOMAXPROCS(len(on))
	return on.confine(os.Getpid())
}

// unconfine lets the load and Redis use every core.
func (r *rig) unconfine() error {
	return errors.Join(r.confineLoad(r.all), r.all.confine(r.redis.pid()))
}

// waitUntil asks until done says yes or fails, or patience runs out.
func waitUntil(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("gave up waiting until %s", what)
}

// start runs argv and waits until Redis answers through it.
func (r *rig) start(s *server, on cores, argv ...string) (err error) {
	if s.process, err = startProcess(pinned(r.ctx, on, argv...)); err != nil {
		return err
	}
	r.servers = append(r.servers, s)
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err = s.probe(); err == nil {
			return nil
		}
		if s.exited() || time.Now().After(deadline) {
			return fmt.Errorf("start %s: %w", s.name, err)
		}
	}
}

// login connects, and sends AUTH if there is a password.
func (s *server) login() (*client, error) {
	c, err := dial(s.addr)
	if err != nil || s.password == "" {
		return c, err
	}
	if _, err := c.do("AUTH", s.password); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (s *server) probe() error {
	c, err := s.login()
	if err != nil {
		return err
	}
	defer c.Close()
	if s.clustered {
		_, err = c.do("PING") // it has no slots yet
	} else {
		_, err = c.do("EXISTS", "probe")
	}
	return err
}

func (r *rig) startRedis() error {
	addr, err := r.freeAddress("tcp")
	if err != nil {
		return err
	}
	r.redis = &server{name: "Redis", addr: addr}
	err = r.start(r.redis, r.back, "redis-server", "--bind", loopback, "--port", addr.port(),
		"--unixsocket", r.redisSocket().at, "--dir", r.dir, "--save", "", "--appendonly", "no",
		"--tcp-backlog", "4096", "--maxclients", strconv.Itoa(manyClients+spareDescriptors))
	if err != nil {
		return err
	}
	r.control, err = dial(addr)
	return err
}

func (r *rig) redisSocket() address { return address{"unix", filepath.Join(r.dir, "redis.sock")} }

// twemproxyConfig is twemproxy at its fastest: one connection to Redis, so that
// it batches most, the cheapest distribution and no timer for each request.
const twemproxyConfig = `bench:
  listen: %s
  redis: true
  hash: fnv1a_64
  distribution: modula
  preconnect: true
  server_connections: 1
  backlog: 4096
  servers:
    - %s:1
`

func (r *rig) startTwemproxy(network string, on cores) (*server, error) {
	addr, stats, err := r.proxyAddresses(network)
	if err != nil {
		return nil, err
	}
	listen := addr.at
	if network == "unix" {
		listen += " 0600"
	}
	config, err := r.writeFile(fmt.Sprintf(twemproxyConfig, listen, r.redis.addr.at))
	if err != nil {
		return nil, err
	}
	s := &server{name: "twemproxy", addr: addr}
	return s, r.start(s, on, "nutcracker", "-c", config, "-o", "/dev/stderr", "-a", loopback, "-s", stats.port())
}

func (r *rig) startHeatsink(network string, on cores, flags ...string) (*server, error) {
	return r.startHeatsinkOn(r.redis, network, on, flags...)
}

func (r *rig) startHeatsinkOn(upstream *server, network string, on cores, flags ...string) (*server, error) {
	return r.startSidecar("heatsink", upstream, network, on, slices.Concat([]string{r.heatsink}, r.flags, flags)...)
}

func (r *rig) startSidecar(name string, upstream *server, network string, on cores, argv ...string) (*server, error) {
	addr, admin, err := r.proxyAddresses(network)
	if err != nil {
		return nil, err
	}
	listen := addr.at
	if network == "unix" {
		listen = "unix://" + listen
	}
	url := upstream.addr.at
	if upstream.password != "" {
		url, argv = "redis://:"+upstream.password+"@"+url, append(argv, "--admin-token", upstream.password)
	}
	s := &server{name: name, addr: addr, admin: admin.at, password: upstream.password}
	return s, r.start(s, on, append(argv, "--upstream", url, "--listen", listen, "--admin", admin.at)...)
}

// writeFile makes a configuration file for the server that is started next.
func (r *rig) writeFile(text string) (string, error) {
	path := filepath.Join(r.dir, fmt.Sprintf("%d.yaml", len(r.servers)))
	return path, os.WriteFile(path, []byte(text), 0o600)
}

const loopback = "127.0.0.1"

// proxyAddresses finds one address for clients and another for statistics.
func (r *rig) proxyAddresses(network string) (clients, stats address, err error) {
	for err == nil && clients == stats {
		if clients, err = r.freeAddress(network); err == nil {
			stats, err = r.freeAddress("tcp")
		}
	}
	return clients, stats, err
}

func (r *rig) freeAddress(network string) (address, error) {
	if network == "unix" {
		return address{network, filepath.Join(r.dir, fmt.Sprintf("%d.sock", len(r.servers)))}, nil
	}
	l, err := net.Listen(network, loopback+":0")
	if err != nil {
		return address{}, err
	}
	defer l.Close()
	return address{network, l.Addr().String()}, nil
}

func (a address) port() string { return a.at[len(loopback+":"):] }
