package demo

import (
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"heatsink/internal/config"
)

// likesAtFirst is what the database has before the first shopper comes.
const likesAtFirst = 1000

//go:embed story.yaml
var storyRules []byte

// story is the demo's own rules, and the SQLite database that is their origin.
type story struct {
	dir string
	db  *sql.DB
}

// newStory makes the database in a temporary directory, and gives cfg the rules.
func newStory(cfg *config.Config) (_ *story, err error) {
	s := new(story)
	if s.dir, err = os.MkdirTemp("", "heatsink-demo"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("making the demo's database: %w", err), s.close())
		}
	}()
	database, file := filepath.Join(s.dir, "shop.db"), filepath.Join(s.dir, "story.yaml")
	if s.db, err = sql.Open("sqlite", database+"?_pragma=journal_mode(wal)&_pragma=busy_timeout(2000)"); err != nil {
		return nil, err
	}
	_, err = s.db.Exec("CREATE TABLE counts (name TEXT PRIMARY KEY, likes INTEGER); INSERT INTO counts VALUES (?, ?)", likesKey, likesAtFirst)
	if err = errors.Join(err, os.WriteFile(file, storyRules, 0o600)); err != nil {
		return nil, err
	}
	d := cfg.Defaults
	told, err := config.Load([]string{
		"--config", file, "--threshold", strconv.Itoa(d.Threshold), "--window", d.Window.String(),
		"--hold", d.Hold.String(), "--max-age", d.MaxAge.String(),
	}, func(name string) (string, bool) {
		if name == "SHOP_URL" {
			return "sqlite://" + database, true
		}
		return "", false
	})
	if err != nil {
		return nil, err
	}
	cfg.Rules, cfg.Origins = told.Rules, told.Origins
	return s, nil
}

// likes returns what has reached the database.
func (s *story) likes() (n int64, err error) {
	err = s.db.QueryRow("SELECT likes FROM counts").Scan(&n)
	return n, err
}

func (s *story) close() error {
	if s.db != nil {
		s.db.Close()
	}
	return os.RemoveAll(s.dir)
}
