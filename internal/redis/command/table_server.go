package command

// connectionCommands is the part of the table that concerns one connection.
func connectionCommands() []row {
	return []row{
		{names: "ping echo"},
		{names: "auth", effect: Auth},
		{names: "hello", effect: Hello},
		{names: "select", effect: Select},
		{names: "reset", effect: Reset},
		{names: "quit", effect: Quit},
		// A client sees one node that has every slot, so these change no reply.
		{names: "asking readonly readwrite", flags: Own},
		{names: "monitor sync psync replconf", effect: Takeover},
		{names: "wait", flags: Blocking, effect: Wait},
		{names: "waitaof", flags: Blocking, effect: WaitAOF},

		// Redis takes these for a stray HTTP request and hangs up.
		{names: "post host:", flags: Own},

		// Client libraries try out new CLIENT subcommands whenever they connect.
		// Those set connection state, and are no reason to suspect a write.
		{names: "client", flags: Own, otherwise: &row{flags: Unknown, effect: Sticky}, subcommands: []row{
			{names: "reply", effect: Reply},
			{names: "tracking", effect: Tracking},
			{names: "no-touch", effect: NoTouch},
			{names: "maint_notifications", effect: Steer},
			{names: "import-source", effect: Sticky},
			{names: "caching capa getname getredir id info no-evict setinfo setname trackinginfo", flags: Own},
			{names: "help kill list pause unblock unpause", flags: Own},
		}},

		// Transactions.
		{names: "multi", effect: Multi},
		{names: "exec", effect: Exec, handOver: OnAnyReply},
		{names: "discard", effect: Discard},
		{names: "watch", effect: Watch, keys: readsEach},
		{names: "unwatch", effect: Unwatch},

		// Pub/sub. Channels are not keys.
		{names: "publish spublish", flags: ActsAsWrite},
		{names: "subscribe", effect: Subscribe},
		{names: "psubscribe", effect: PSubscribe},
		{names: "ssubscribe", effect: SSubscribe},
		{names: "unsubscribe", effect: Unsubscribe},
		{names: "punsubscribe", effect: PUnsubscribe},
		{names: "sunsubscribe", effect: SUnsubscribe},
		{names: "pubsub", flags: Own, subcommands: []row{
			{names: "channels help numpat numsub shardchannels shardnumsub", flags: Own},
		}},
	}
}

// serverCommands is the part of the table that concerns the whole server.
func serverCommands() []row {
	return []row{
		{names: "time"},
		{names: "info role lastsave lolwut bgsave bgrewriteaof pfselftest", flags: Own},
		{names: "save shutdown", flags: Blocking},
		{names: "flushall flushdb swapdb trimslots", flags: WritesAll},
		{names: "replicaof slaveof failover", flags: WritesAll},
		{names: "debug", flags: WritesAll | Blocking},

		{names: "acl", flags: Own, subcommands: []row{
			{names: "deluser load setuser", flags: WritesAll},
			{names: "cat dryrun genpass getuser help list log save users whoami", flags: Own},
		}},
		{names: "config", flags: Own, subcommands: []row{
			{names: "set", flags: WritesAll}, // requirepass, maxmemory
			{names: "get help resetstat rewrite", flags: Own},
		}},
		{names: "module", flags: Own, subcommands: []row{
			{names: "load loadex unload", flags: WritesAll},
			{names: "help list", flags: Own},
		}},
		{names: "script", flags: Own, subcommands: []row{
			{names: "debug", effect: Takeover},
			{names: "exists flush help kill load show", flags: Own},
		}},
		{names: "function", flags: Own, subcommands: []row{
			{names: "delete flush load restore", flags: Write | Own}, // replicated, but no key changes
			{names: "dump help kill list stats", flags: Own},
		}},

		// Whatever moves a slot changes which keys this node answers for.
		{names: "cluster", flags: Own, subcommands: []row{
			{names: "addslots addslotsrange delslots delslotsrange setslot", flags: WritesAll},
			{names: "flushslot flushslots migrateslots migration", flags: WritesAll},
			{names: "failover replicate reset", flags: WritesAll},
			{names: "syncslots", flags: WritesAll, effect: Takeover},
			{names: "bumpepoch cancelslotmigrations forget meet saveconfig set-config-epoch", flags: Own},
			{names: "count-failure-reports countkeysinslot getkeysinslot getslotmigrations", flags: Own},
			{names: "help info keyslot links myid myshardid nodes replicas", flags: Own},
			{names: "shards slaves slot-stats slots", flags: Own},
		}},

		// Introspection.
		{names: "command", flags: Own, subcommands: []row{
			{names: "count docs getkeys getkeysandflags help info list", flags: Own},
		}},
		{names: "commandlog slowlog", flags: Own, subcommands: []row{
			{names: "get help len reset", flags: Own},
		}},
		{names: "hotkeys", flags: Own, subcommands: []row{
			{names: "get help reset start stop", flags: Own},
		}},
		{names: "latency", flags: Own, subcommands: []row{
			{names: "doctor graph help histogram history latest reset", flags: Own},
		}},
		{names: "memory", flags: Own, subcommands: []row{
			{names: "usage", flags: Own, keys: readsSecond},
			{names: "doctor help malloc-stats purge stats", flags: Own},
		}},
	}
}
