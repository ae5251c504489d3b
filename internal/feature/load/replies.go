package load

import (
	"bytes"
	"time"

	"heatsink/internal/redis/resp"
)

const (
	// maxVerdicts is how many cached replies are known to need no load. One that is
	// forgotten costs one more look.
	maxVerdicts = 4096
	// verdictLife keeps a long max_age from hiding a new row.
	verdictLife = time.Second
)

// settled reports whether a load cannot change the reply to a read of one key: it
// is an error, or one that no missing key gives. It errs towards false.
func settled(reply []byte) bool {
	if reply[0] == '*' || reply[0] == '%' || reply[0] == '~' {
		_, reply, _ = bytes.Cut(reply, []byte("\r\n"))
		for resp.IsNil(reply) {
			_, reply, _ = bytes.Cut(reply, []byte("\r\n"))
		}
	}
	if len(reply) == 0 {
		return false
	}
	positive := reply[1] >= '1' && reply[1] <= '9'
	return resp.IsError(reply) || (reply[0] == '$' || reply[0] == ':') && positive
}
