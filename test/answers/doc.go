// Package answers tests the first promise: a client of the sidecar gets the bytes
// that Redis would have sent it.
//
// Outside disputed_test.go, no test says what the right reply is. Each holds the same conversation
// with a bare Redis and with a sidecar in front of another, and compares what the
// clients received and what data is left. The conversations are either random or
// scenarios, most of which are in testdata:
//
//	[a blocked client is woken]
//	--requirepass secret
//	a> AUTH secret | BLPOP jobs 0 => 1
//
// Each conversation is compared both with and without --pool.
//
// On a cluster, the bare Redis is one node that owns every slot, and the sidecar has
// three behind it.
//
// A line in brackets names a scenario, and one that starts with dashes adds to the
// server's arguments. Any other is a step. It starts with the name of a client,
// which connects at its first step. The client named redis never goes through the
// sidecar. The commands of a step, with | between them, are sent in one write.
//
// An argument is a word, a Go string, <64K> for so many bytes, <9:k> for the nine
// arguments k0 to k8, or {a} for the id of client a.
//
// A step reads one reply for each command, unless it ends in one of these:
//
//	=> 3       read three replies or pushes
//	=> mark    add a PING to the write, and read up to its answer
//	=> closed  read until the connection closes
//
// A verb may follow the client's name:
//
//	a x300>   write the commands 300 times before reading
//	a raw>    write the arguments as they are, with no framing
//	a drip>   write a byte at a time
//	a last>   write, close the sending half, and read until the connection closes
//	a half>   the same, with no framing
//	a close>  close the connection
//	a id>     learn the client's id
//	a share>  wait until the client's commands take a lane
//	a heat>   repeat a read until the cache answers it
//	a soon>   repeat a read until it agrees with Redis, after a write from outside
//	a await>  repeat the first command until its reply holds the text after the |
//	a find>   pass over replies until one holds the text
package answers
