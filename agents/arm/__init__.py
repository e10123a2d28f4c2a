"""Agents for chains of revolute joints whose task is described."""
