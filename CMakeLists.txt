cmake_minimum_required(VERSION 3.18)
project(graph_engine LANGUAGES C CXX)
