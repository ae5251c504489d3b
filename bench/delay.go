package main

import (
	"io"
	"net"
	"slices"
	"time"

	"heatsink/internal/redis/sock"
)

const (
	// networkDelay is what a round trip to Redis gains in the delayed rows.
	networkDelay = 500 * time.Microsecond
	// maxUnderWay bounds the reads of one connection that are being delayed. Further ones wait in the socket.
	maxUnderWay = 1024
)

// delayRedis puts a relay in front of the rig's Redis, which holds each reply for networkDelay.
// It runs in this program, and so on the load's core.
func (r *rig) delayRedis() (relay io.Closer, err error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	redis := r.redis.addr
	r.redis.addr.at = listener.Addr().String()
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relayLate(near, redis)
		}
	}()
	return listener, nil
}

// relayLate returns when either side has closed. A failure closes the near side, which fails the row.
func relayLate(near net.Conn, to address) {
	defer near.Close()
	far, err := net.Dial(to.network, to.at)
	if err != nil {
		return
	}
	defer far.Close()
	var timer sock.Timer
	defer timer.Close()
	go func() {
		_, _ = io.Copy(struct{ io.Writer }{far}, struct{ io.Reader }{near}) // a splice would take two calls as well, and a pipe
		far.Close()
	}()

	type chunk struct {
		bytes []byte
		due   time.Time
	}
	underWay := make(chan chunk, maxUnderWay)
	go func() {
		defer close(underWay)
		buf := make([]byte, 64<<10)
		for n, err := far.Read(buf); err == nil; n, err = far.Read(buf) {
			underWay <- chunk{slices.Clone(buf[:n]), time.Now().Add(networkDelay)}
		}
	}()
	for c := range underWay {
		if wait := time.Until(c.due); wait > 0 {
			timer.Wait(wait, nil)
		}
		if _, err := near.Write(c.bytes); err != nil {
			far.Close()
		}
	}
}
