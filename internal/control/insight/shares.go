package insight

import (
	"cmp"
	"slices"
	"strings"
)

// CommandReport is a command's part in a key or family.
type CommandReport struct {
	Name         string  `json:"name"`
	Share        float64 `json:"share"`
	KeptOffRedis float64 `json:"kept_off_redis"`
}

// ClientName is a Client in a report.
type ClientName struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	User    string `json:"user"`
}

// ClientReport is a client's part in a key or family.
type ClientReport struct {
	ClientName
	Share    float64         `json:"share"`
	Commands []CommandReport `json:"commands"` // with shares of the client's own accesses
}

func (c Client) name() ClientName { return ClientName{c.Name, c.Address(), c.User} }

// CommandName returns a command as people write it.
func CommandName(spec string) string { return strings.ToUpper(strings.ReplaceAll(spec, "|", " ")) }

// Commands returns the share of each command.
func (u *Usage) Commands() []CommandReport { return u.commandsOf(u.Uses) }

// commandsOf charges the sidecar's own commands to those that they have spared, in proportion.
func (u *Usage) commandsOf(uses []Use) []CommandReport {
	var spared, all float64
	for _, use := range u.Uses {
		spared += use.Spared
	}
	var commands Usage
	for _, use := range uses {
		use.Client, all = Client{}, all+use.Accesses
		commands.count(&use)
	}
	reports := []CommandReport{}
	for _, c := range commands.Uses {
		kept := shareOf(c.Spared, c.Accesses) * shareOf(u.Total.Kept, spared)
		reports = append(reports, CommandReport{CommandName(c.Command), Round(shareOf(c.Accesses, all)), Round(kept)})
	}
	slices.SortFunc(reports, func(a, b CommandReport) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name))
	})
	return reports
}

// Clients returns the share of each client. Those that there was no room for are left out.
func (u *Usage) Clients() []ClientReport {
	reports := []ClientReport{}
	for rest := slices.Clone(u.Uses); len(rest) > 0; {
		client, accesses := rest[0].Client, 0.0
		var own []Use
		rest = slices.DeleteFunc(rest, func(use Use) bool {
			same := client.join(&use.Client)
			if same {
				own, accesses = append(own, use), accesses+use.Accesses
			}
			return same
		})
		if client != (Client{}) {
			reports = append(reports, ClientReport{client.name(), Round(shareOf(accesses, u.Total.Accesses)), u.commandsOf(own)})
		}
	}
	slices.SortFunc(reports, func(a, b ClientReport) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address))
	})
	return reports
}
