package proxy

import (
	"bytes"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/cluster"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/upstream"
)

// Runner returns a Runner for the sidecar's own work. It works until Run returns.
func (s *Server) Runner(id upstream.Scope) script.Transactor { return ownRunner{s.scopes, id} }

// ownRunner enters its scope for each use, so that an idle one is closed.
type ownRunner struct {
	scopes *scopes
	id     upstream.Scope
}

func (o ownRunner) Do(commands ...[]string) ([][]byte, error) { return o.run(commands, eachByItself) }

func (o ownRunner) Transact(commands ...[]string) ([][]byte, error) {
	return o.run(commands, (*cluster.Router).Transact)
}

func (o ownRunner) run(commands [][]string, carry carrier) ([][]byte, error) {
	s := o.scopes.join(o.id, sidecar)
	if s == nil {
		return nil, upstream.ErrClosed
	}
	defer s.leave(clock.Now())
	return s.run(commands, carry)
}

// Do and Transact make a scope a script.Transactor.
func (s *scope) Do(commands ...[]string) ([][]byte, error) { return s.run(commands, eachByItself) }

func (s *scope) Transact(commands ...[]string) ([][]byte, error) {
	return s.run(commands, (*cluster.Router).Transact)
}

// replicaRunner tries a replica first.
type replicaRunner struct {
	scope *scope
	node  *upstream.Node
}

func (r replicaRunner) Do(commands ...[]string) ([][]byte, error) {
	return r.scope.run(commands, func(router *cluster.Router, now time.Duration, parsed []cluster.Command) ([][]byte, error) {
		for i := range parsed {
			parsed[i].Replica = r.node
		}
		return eachByItself(router, now, parsed)
	})
}

// carrier takes commands to Redis, and returns their replies, which are owned.
type carrier func(*cluster.Router, time.Duration, []cluster.Command) ([][]byte, error)

func eachByItself(router *cluster.Router, now time.Duration, commands []cluster.Command) ([][]byte, error) {
	for _, cmd := range commands {
		router.Add(cmd)
	}
	replies := make([][]byte, 0, len(commands))
	if err := router.Run(now, func(reply []byte) { replies = append(replies, bytes.Clone(reply)) }); err != nil {
		return nil, err
	}
	return replies, nil
}

// run has the commands' writes end cached replies, as a client's do.
func (s *scope) run(commands [][]string, carry carrier) ([][]byte, error) {
	cfg := s.scopes.cfg
	if _, err := cfg.Topology.Await(s.ctx); err != nil {
		return nil, err
	}
	parsed := make([]cluster.Command, len(commands))
	for i, args := range commands {
		parsed[i] = parse(upstream.AppendCommand(nil, args...))
		for _, key := range parsed[i].Keys {
			if hash := cfg.Cache.Hash(key.Name); key.Written {
				cfg.Cache.BeginWrite(hash)
				defer cfg.Cache.EndWrite(hash)
			}
		}
	}
	s.scopes.counts.sentByRules.Add(uint64(len(commands)))
	return carry(cluster.NewRouter(s.scopes.cluster, s.linkTo, new(cluster.Writes)), clock.Now(), parsed)
}

func (s *scope) linkTo(node *upstream.Node) (cluster.Link, error) {
	lane, err := s.on(node).awaitLane()
	if err != nil {
		return nil, err
	}
	return lane, nil
}

// parse describes a command that is known to be whole and well formed.
func parse(raw []byte) cluster.Command {
	parsed, _ := redcon.Parse(raw)
	args := parsed.Args
	cmd := cluster.Command{Command: &resp.Command{Raw: raw, Args: args, Argc: len(args)}, Spec: command.Lookup(args)}
	cmd.Keys, _ = cmd.Spec.AppendKeys(nil, args, len(args))
	return cmd
}
