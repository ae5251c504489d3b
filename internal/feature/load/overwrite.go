package load

import (
	"heatsink/internal/redis/script"
)

// void comes before a command that deletes or replaces keys of one database, which is
// how an application says that their rows have changed. It ends their loads, and all
// that says that they are absent. If it fails, the second query, absent_ttl and the
// next list of known ids bound the harm.
func (l *Loader) void(needs []*need, client script.Runner) {
	var commands [][]string
	for _, n := range needs {
		// One key each, since Redis refuses more while their slot is moving. The claim
		// ends first, or its load could find no row and take the exemption back.
		commands = append(commands, []string{"DEL", stateName(n.key)})
		if reloads(n.policy) {
			commands = append(commands, []string{"DEL", receiptName(n.key)})
		}
		if known := n.policy.Known; known != nil {
			life := script.Millis(exemptionLife(known))
			commands = append(commands, script.Call{Script: exemptScript, Keys: []string{exemptionName(n.key)}, Args: []string{life}}.Eval())
		}
		if n.deleted && n.ttl == missingTTL { // other sidecars may have cached that it is missing
			commands = append(commands, script.Call{Script: announceScript, Keys: []string{n.key.Name}}.Eval())
		}
	}
	_, _ = l.doAsSidecar(needs[0].key.DB, client, commands...)
	for _, n := range needs {
		l.flights.Forget(flightName(n.key, forClient))
		l.flights.Forget(flightName(n.key, forPersisting))
	}
}
