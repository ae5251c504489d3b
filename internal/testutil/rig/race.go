//go:build race

package rig

const volumeDivisor = 5
