package config

import (
	"strings"
	"testing"
)

// Wherever an input holds a secret, or could by mistake, it is "s3cret".
func TestErrorsNameThePlaceAndNoSecret(t *testing.T) {
	const sentinel = "--upstream redis+sentinel://a/m"
	for _, tc := range []struct {
		in   input
		want string
	}{
		{input{args: "--admin-tokn=s3cret"}, "unknown flag: --admin-tokn"},
		{input{args: "-admin-token=s3cret"}, "-admin-token; flags start with two dashes"},
		{input{args: "---admin-token=s3cret"}, "bad flag syntax"},
		{input{args: "--observe s3cret"}, "argument 2 is not a flag"},
		{input{args: "--threshold"}, "needs an argument: --threshold"},
		{input{args: "--threshold --admin-token=s3cret"}, "--threshold: want a whole number"},
		{input{args: "--threshold 0"}, "--threshold: want a whole number from 1"},
		{input{args: "--max-args 2147483648"}, "--max-args: want a whole number"},
		{input{args: "--window 9ms"}, "--window: must be at least 10ms"},
		{input{args: "--window 61m"}, "--window: must be at most 1h"},
		{input{args: "--max-age 0"}, "--max-age: must be at least 1ms"},
		{input{args: "--hold -1s"}, "--hold: must be at least 0s"},
		{input{args: "--cache-size 64"}, "--cache-size: must be at least"},
		{input{args: "--cache-size 1,5GiB"}, "--cache-size: want a size"},
		{input{args: "--client-buffer 1023KiB"}, "--client-buffer: must be at least"},
		{input{args: "--log-level fatal"}, "--log-level: want debug"},
		{input{args: "--log-format xml"}, "--log-format: want console or json"},
		{input{args: "--listen 6380"}, "--listen: want host:port"},
		{input{args: "--listen unix://h.sock"}, "--listen: want host:port"},
		{input{args: "--probes :65536"}, "--probes: want host:port"},
		{input{args: "--config missing.yaml"}, "missing.yaml"},
		{input{env: env{"HEATSINK_MAX_AGE": "5"}}, "HEATSINK_MAX_AGE: want a duration with its unit"},

		{input{args: "--upstream http://:s3cret@db"}, "unknown scheme"},
		{input{args: "--upstream s3cret@db:6379"}, "--upstream: want host:port"},
		{input{args: "--upstream redis://s3cret@db"}, "user:password@ or :password@"},
		{input{args: "--upstream redis://:s3cret/x@db"}, "percent-encode"},
		{input{args: "--upstream redis://:12/s3cret@db"}, "percent-encode"},
		{input{args: "--upstream redis://:12#s3cret@db"}, "percent-encode"},
		{input{args: "--upstream redis://db?password=s3cret"}, "the only option"},
		{input{args: "--upstream db:0"}, "a port from 1"},
		{input{args: "--upstream unix://r.sock"}, "three slashes"},
		{input{args: "--upstream rediss://db?sentinel_password=s3cret"}, "the only option"},
		{input{args: "--upstream redis://a:1,,b:1"}, "--upstream: want"},

		{input{args: "--upstream redis+sentinel://:s3cret@a,b"}, "the name that the sentinels know the primary by"},
		{input{args: "--upstream redis+sentinel://:s3cret@a,,b/m"}, "each sentinel"},
		{input{args: "--upstream redis+sentinel://a:0/m"}, "each sentinel"},
		{input{args: "--upstream redis+sentinel://s3cret@a/m"}, "user:password@ or :password@"},
		{input{args: "--upstream redis+sentinel://app:12/s3cret@a"}, "percent-encode"},
		{input{args: "--upstream redis+sentinel://app:12/s3cret@a/m"}, "percent-encode"},
		{input{args: "--upstream redis+sentinel://a/m/first"}, "the database must be a number"},
		{input{args: "--upstream redis+sentinel://a/m?password=s3cret"}, "the options after ?"},
		{input{args: "--upstream redis+sentinel://a/m?sentinel_password=x&s3cret"}, "the options after ?"},
		{input{args: "--upstream redis+sentinel://a/m?sentinel_password=s3cret%"}, "percent-encode"},
		{input{args: "--upstream redis+sentinel://a/m?sentinel_password=x#s3cret"}, "percent-encode"},
		{input{args: "--upstream redis+sentinel://a/m?sentinel_password=s3cret&sentinel_password=x"}, "each once"},

		{input{args: "--upstream redis://:s3cret@db --upstream-password-file f"}, "--upstream-password-file: a password is also given by --upstream;"},
		{input{args: "--sentinel-password s3cret"}, "--sentinel-password: needs a redis+sentinel://"},
		{input{args: "--sentinel-password-file f"}, "--sentinel-password-file: needs a redis+sentinel://"},
		{input{args: "--sentinel-username u"}, "--sentinel-username: needs a redis+sentinel://"},
		{input{args: sentinel + " --sentinel-username u"}, "--sentinel-username: the user for the sentinels needs"},
		{input{args: sentinel + "?sentinel_username=u"}, "--upstream: the user for the sentinels needs"},
		{input{args: sentinel + "?sentinel_username=u --sentinel-username v"}, "a user is also given by --upstream;"},
		{input{args: sentinel + "?sentinel_password=s3cret --sentinel-password x"}, "a password is also given by --upstream;"},
		{input{args: sentinel + "?sentinel_password=s3cret --sentinel-password-file f"}, "a password is also given by --upstream;"},
		{input{args: sentinel + " --sentinel-password s3cret --sentinel-password-file f"}, "also given by --sentinel-password;"},

		{input{args: "--upstream-tls-ca f"}, "--upstream-tls-ca: needs an upstream with TLS"},
		{input{args: sentinel + " --upstream-tls-server-name db"}, "--upstream-tls-server-name: needs an upstream with TLS"},
		{input{args: "--upstream rediss://db --upstream-tls-server-name db:1"}, "with no port"},
		{input{args: "--upstream rediss://db --upstream-tls-key f"}, "--upstream-tls-key: needs --upstream-tls-cert"},
		{input{args: "--upstream rediss://db --upstream-tls-cert f"}, "--upstream-tls-cert: needs --upstream-tls-key"},
		{input{file: "tls_key: f"}, "h.yaml:1: tls_key: needs --tls-cert"},
		{input{args: "--tls-cert f"}, "--tls-cert: needs --tls-key"},
		{input{args: "--tls-client-ca f"}, "--tls-client-ca: needs --tls-cert"},
		{input{args: "--tls-cert f --tls-key f --listen unix:///h.sock"}, "--tls-cert: needs a host:port in --listen"},
		{input{args: "--cluster-announce sidecar"}, "--cluster-announce: want"},
		{input{args: "--cluster-announce :6380"}, "--cluster-announce: want"},
		{input{args: "--cluster-announce 0.0.0.0:6380"}, "--cluster-announce: want"},
		{input{args: "--cluster-announce sidecar:0"}, "--cluster-announce: want"},

		{input{file: "admin: :9380"}, "h.yaml:1: admin: an address off loopback needs --admin-token"},
		{input{args: "--admin-token s3cret --admin-token-file token"}, "use one of them"},
		{input{args: "--admin-token-file missing"}, "--admin-token-file: open missing"},
		{input{args: "--admin-token-file token", token: "\n"}, "token is empty"},
		{input{args: "--admin-token-file token", token: "s3cret\nmore"}, "one line"},
		{input{args: "--admin-token-file token", token: "a\x00b\x00"}, "UTF-8"},

		{input{file: "\nhot_at: 5"}, `h.yaml:2: unknown setting "hot_at"`},
		{input{file: "max-age: 5s"}, "write max_age"},
		{input{file: "config: other.yaml"}, `unknown setting "config"`},
		{input{file: "hold: 1s\nhold: 2s"}, "h.yaml:2: hold: duplicate key, already set on line 1"},
		{input{file: "hold: 1s\n---\nwindow: 2s"}, "h.yaml:2: a second YAML document"},
		{input{file: "hold: soon", args: "--hold 1s"}, "h.yaml:1: hold: want a duration"},
		{input{file: "hold:\nwindow: 1s"}, "h.yaml:1: hold: has no value"},
		{input{file: "hold: [1s]"}, "h.yaml:1: hold: want a single value"},
		{input{file: "listen: []"}, "h.yaml:1: listen: has no value"},
		{input{file: "listen:\n- :1\n- nowhere"}, "h.yaml:3: listen: want host:port"},
		{input{file: "upstream: redis://:${PW}@db"}, "h.yaml:1: upstream: the variable PW is not set"},
		{input{file: "upstream: redis://:${PW:-s3cret}@db"}, "h.yaml:1: upstream: ${ must be followed"},
		{input{file: "admin_token:s3cret"}, "h.yaml:1: want settings"},
		{input{file: "{admin_token:s3cret}"}, "a space after the colon"},
		{input{file: "admin_token: *s3cret"}, "quote a value"},
		{input{file: "admin_token: !s3cret"}, "h.yaml:1: admin_token: want a single value"},
		{input{file: "rules:\n\t- match: a"}, "not tabs"},
		{input{file: "```yaml\nhold: 1s\n```"}, "remove any ```"},
		{input{file: "hold:\u00a01s\nwindow: 1s"}, "a plain space follows each colon"},

		{input{file: "rules:\n  match: a"}, "h.yaml:2: rules: want a list"},
		{input{file: "rules:\n- a:*"}, "h.yaml:2: want a rule"},
		{input{file: "rules:\n- match: a\n- cache: false"}, "h.yaml:3: the rule has no match"},
		{input{file: "rules:\n- match: a\n  cach: false"}, `h.yaml:3: unknown rule field "cach"`},
		{input{file: "rules:\n- match: a\n  match: b"}, "h.yaml:3: match: duplicate key"},
		{input{file: "rules:\n- match: a\n  cache: never"}, "h.yaml:3: cache: want true or false"},
		{input{file: "rules:\n- match: a\n  window: 2h"}, "h.yaml:3: window: must be at most 1h"},
		{input{file: "rules:\n- match: a\n  read_from: any"}, "h.yaml:3: read_from: want primary or replica"},
		{input{file: "rules:\n- match: a[b"}, "h.yaml:2: match: pattern `a[b`: [ is not closed"},
		{input{file: "rules:\n- match: *:lock"}, "quote a value"},
		{input{file: "rules:\n- match: {user}"}, "h.yaml:2: match: want a single value; quote"},
	} {
		_, err := tc.in.load(t)
		if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v\ngot  %v\nwant %s", tc.in, err, tc.want)
		}
	}
}
