package deploy

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/config"
)

const (
	example          = "deploy/heatsink.yaml"
	installedExample = "/etc/heatsink/heatsink.yaml"
)

func TestExampleIsSafeAsInstalled(t *testing.T) {
	cfg := launch{args: []string{"--config", installedExample}, files: map[string]string{installedExample: read(t, example)}}.load(t)
	if len(cfg.Listen) != 1 || !onLoopback(cfg.Listen[0].Address) || !onLoopback(cfg.Admin) || cfg.Probes != "" {
		t.Errorf("other hosts may reach %v, %s or %q", cfg.Listen, cfg.Admin, cfg.Probes)
	}
	if !cfg.Observe || !cfg.ProtectedMode || cfg.Fleet.Name != "" {
		t.Errorf("observe is %t, protected mode %t and the fleet %q", cfg.Observe, cfg.ProtectedMode, cfg.Fleet.Name)
	}
	if cfg.Rules.Len() != 0 || cfg.AdminToken != "" {
		t.Errorf("it has %d rules and the token %q, want neither", cfg.Rules.Len(), cfg.AdminToken)
	}
}

// Each paragraph is tried in its place in the file, alone but for the origin that it names.
func TestEveryCommentedExampleLoads(t *testing.T) {
	paragraphs := strings.Split(read(t, example), "\n\n")
	mark := regexp.MustCompile(`(?m)^( *)# `)
	tried := 0
	for i, paragraph := range paragraphs {
		if !mark.MatchString(paragraph) {
			continue
		}
		tried++
		t.Run(captures(`(?m)^ *# (.*)`, paragraph)[0], func(t *testing.T) {
			edited := slices.Clone(paragraphs)
			for _, key := range captures(`(?m)^# (\w+):`, paragraph) {
				for j := range edited { // an example takes the place of a setting that it repeats
					edited[j] = regexp.MustCompile(`(?m)^`+key+`:.*$`).ReplaceAllString(edited[j], "")
				}
			}
			edited[i] = mark.ReplaceAllString(paragraph, "$1")
			if strings.Contains(paragraph, "origin: ") {
				origins := slices.IndexFunc(edited, func(p string) bool { return strings.Contains(p, "# origins:") })
				edited[origins] = mark.ReplaceAllString(edited[origins], "$1")
			}
			cfg := launch{
				args: []string{"--config", installedExample},
				env:  map[string]string{"REDIS_PASSWORD": "secret", "SHOP_PASSWORD": "secret"},
				files: map[string]string{
					installedExample:               strings.Join(edited, "\n\n"),
					"/etc/heatsink/admin-token":    "secret",
					"/etc/heatsink/redis-password": "secret",
				},
			}.load(t)
			if (cfg.Upstream.Password != "" || cfg.UpstreamPasswordFile != "") && cfg.AdminToken == "" {
				t.Error("Redis has a password, so the admin API would be closed for lack of a token")
			}
			if strings.Contains(paragraph, "These are the defaults") {
				expectDefaults(t, cfg, edited[i])
			}
		})
	}
	if tried == 0 {
		t.Error("found no example")
	}
}

func expectDefaults(t *testing.T, cfg *config.Config, paragraph string) {
	t.Helper()
	help := strings.Join(strings.Fields(config.Usage()), " ")
	for _, setting := range regexp.MustCompile(`(?m)^(\w+): (.*)`).FindAllStringSubmatch(paragraph, -1) {
		name := strings.ReplaceAll(setting[1], "_", "-")
		// The help names the default of a switch only if that is true.
		fallback := "true"
		if !strings.Contains(help, "--"+name+"[=true|false] ") {
			fallback = capture(t, `--`+name+` [A-Z]+ .*?\(default "?([^")]+)`, help)
		} else if text := capture(t, `(?m)^ +--`+name+`\[(.*(?:\n {20,}.*)*)`, config.Usage()); !strings.Contains(text, "(default") {
			fallback = "false"
		}
		if fallback != setting[2] {
			t.Errorf("%s is %s, but the default is %s", cfg.Where(name), setting[2], fallback)
		}
	}
}
