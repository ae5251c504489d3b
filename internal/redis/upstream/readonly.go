package upstream

import "heatsink/internal/redis/resp"

// LeaveReadOnly is for a Lane to a cluster's replica that has been promoted. If
// the node becomes a replica again it then redirects reads, where it would have
// answered them from data that lags or has not arrived. It does not wait.
func (l *Lane) LeaveReadOnly() {
	_ = l.Send(closeOnRefusal{l}, AppendCommand(nil, "READWRITE"), 1) // it fails only on a Lane that has ended
}

// closeOnRefusal ends a Lane that cannot change its mode, so that another is opened.
type closeOnRefusal struct{ lane *Lane }

func (c closeOnRefusal) Receive(piece resp.Piece) {
	if piece.First && resp.IsError(piece.Bytes) {
		c.lane.Close()
	}
}

func (closeOnRefusal) Flush() {}

func (closeOnRefusal) Fail() {}
