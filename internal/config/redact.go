package config

import (
	"slices"
	"strconv"
	"strings"

	"heatsink/internal/config/rules"
)

const redacted = "[redacted]"

// Redacted returns every setting as it was given, by its key in the file, with
// no credentials. The settings that a reload changes are taken from defaults.
func (c *Config) Redacted(defaults *rules.Policy) map[string]string {
	shown := map[string]string{}
	for _, s := range c.settings() {
		var texts []string
		for _, a := range c.chosen[s.name] {
			texts = append(texts, redact(s.value.kind, strings.TrimSpace(a.text)))
		}
		if !s.value.isList() {
			texts = texts[len(texts)-1:]
		}
		shown[fileKey(s.name)] = strings.Join(texts, ",")
	}
	shown["threshold"], shown["window"] = strconv.Itoa(defaults.Threshold), defaults.Window.String()
	shown["hold"], shown["max_age"] = defaults.Hold.String(), defaults.MaxAge.String()
	shown[fileKey(codecSetting)] = defaults.Codec.String()
	return shown
}

// redact shows only the kinds that are known to hold no secret, so that a new
// kind is hidden until it is listed here.
func redact(kind, text string) string {
	plain := []string{kindSwitch, "N", "DURATION", "SIZE", "ADDRESS", "FILE", "DIR", "NAME", "LEVEL", "FORMAT"}
	if text == "" || kind == kindWebhook && strings.EqualFold(text, "off") || slices.Contains(plain, kind) {
		return text
	}
	if up, err := parseUpstream(text); kind == "URL" && err == nil {
		return up.String()
	}
	return redacted
}
